/* The core as a Python module. Tables, pools and jobs are capsules, and each holds on to the
 * buffers that it uses. ../fill.py and ../probes.py call it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decode.h"
#include "mpeg.h"
#include "ogg.h"
#include "probe.h"
#include "resample.h"

typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Views;

typedef struct {
    Table table;
    Views views, filter_views;
} HeldTable;

typedef struct {
    Pool pool;
    pid_t process; /* A forked copy has none of the threads, and its lock may be held. */
} HeldPool;

typedef struct {
    Job job;
    Views views;
    HeldPool *pool;
    PyObject *pool_and_parts;
} HeldJob;

static void *allocate(Py_ssize_t count, size_t size)
{
    void *memory = calloc(count > 0 ? count : 1, size);
    return memory ? memory : (void *)PyErr_NoMemory();
}

static bool require(bool condition, const char *message)
{
    if (!condition)
        PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

/* `item` is the size of the numbers that the buffer is read as. */
static bool hold(Views *views, PyObject *object, int flags, int item, Bytes *bytes)
{
    Py_buffer *view = &views->views[views->count];
    if (PyObject_GetBuffer(object, view, flags) < 0)
        return false;
    views->count++;
    *bytes = (Bytes){view->buf, view->len};
    return require(view->len == 0 || (uintptr_t)view->buf % item == 0, "a buffer is not aligned");
}

static void release(Views *views)
{
    while (views->count)
        PyBuffer_Release(&views->views[--views->count]);
    free(views->views);
}

/* Tables */

static void free_table(PyObject *capsule)
{
    HeldTable *held = PyCapsule_GetPointer(capsule, "table");
    for (int64_t n = 0; n < held->table.layout_count; n++)
        free(held->table.layouts[n].picks);
    free(held->table.layouts);
    free(held->table.memories);
    free(held->table.filters);
    release(&held->filter_views);
    release(&held->views);
    free(held);
}

static bool parse_layout(PyObject *given, Layout *layout)
{
    const char *table, *picks, *pad;
    Py_ssize_t table_size, picks_size, pad_size;
    long long groups;
    int mean;
    if (!require(PyTuple_Check(given), "a layout is a tuple")
        || !PyArg_ParseTuple(given, "iiiify#Liy#py#", &layout->conversion, &layout->stored_size,
                             &layout->size, &layout->swap, &layout->scale, &table, &table_size,
                             &groups, &layout->channels, &picks, &picks_size, &mean, &pad, &pad_size)
        || !require(table_size <= 1024 && picks_size <= 4 * MOST_CHANNELS && pad_size <= LARGEST_VALUE,
                    "a layout is too large")
        || !(layout->picks = allocate(picks_size, 1)))
        return false;
    memcpy(layout->table, table, table_size);
    memcpy(layout->picks, picks, picks_size);
    memcpy(layout->pad, pad, pad_size);
    layout->groups = groups;
    layout->picked = (int)(picks_size / 4);
    layout->mean = mean;
    layout->pads_with_edge = pad_size == 0;
    return require(layout_is_sound(layout), "a layout contradicts itself");
}

enum { FILTER_ARRAYS = 4 };

static bool parse_filter(PyObject *given, Views *views, Filter *filter)
{
    PyObject *arrays[FILTER_ARRAYS];
    Side *in = &filter->in, *out = &filter->out;
    return require(PyTuple_Check(given), "a filter is a tuple")
        && PyArg_ParseTuple(given, "(iOii)(iOii)OO", &in->window.size, &arrays[0], &in->margin,
                            &in->irregular, &out->window.size, &arrays[1], &out->margin,
                            &out->irregular, &arrays[2], &arrays[3])
        && hold(views, arrays[0], PyBUF_SIMPLE, 4, &in->window.roots)
        && hold(views, arrays[1], PyBUF_SIMPLE, 4, &out->window.roots)
        && hold(views, arrays[2], PyBUF_SIMPLE, 4, &filter->gains)
        && hold(views, arrays[3], PyBUF_SIMPLE, 4, &filter->corrections)
        && require(filter_is_sound(filter), "a filter contradicts itself");
}

static bool parse_filters(PyObject *given, HeldTable *held)
{
    Table *table = &held->table;
    table->filter_count = PyTuple_Size(given);
    Views *views = &held->filter_views;
    if (!(views->views = allocate(FILTER_ARRAYS * table->filter_count, sizeof(Py_buffer)))
        || !(table->filters = allocate(table->filter_count, sizeof(Filter))))
        return false;
    for (Py_ssize_t n = 0; n < table->filter_count; n++)
        if (!parse_filter(PyTuple_GetItem(given, n), views, &table->filters[n]))
            return false;
    return true;
}

/* Takes what a table of decodes has beyond a table of extents. */
static bool parse_decodes(PyObject *given, HeldTable *held)
{
    PyObject *arrays[2], *filters;
    Bytes starts, details;
    Table *table = &held->table;
    if (!PyArg_ParseTuple(given, "OOO!", &arrays[0], &arrays[1], &PyTuple_Type, &filters)
        || !parse_filters(filters, held)
        || !hold(&held->views, arrays[0], PyBUF_SIMPLE, 8, &starts)
        || !hold(&held->views, arrays[1], PyBUF_WRITABLE, 8, &details))
        return false;
    table->decodes = true;
    table->memory_starts = (int64_t *)starts.data;
    table->details = (int64_t *)details.data;
    return require(starts.size == 8 * table->memory_count && details.size == 16 * table->extents,
                   "the columns differ in length");
}

static bool parse_table(PyObject *arguments, HeldTable *held)
{
    PyObject *arrays[6], *layouts, *memories, *decodes = NULL;
    Bytes columns, status, edges, sizes, times;
    Table *table = &held->table;
    Views *views = &held->views;
    if (!PyArg_ParseTuple(arguments, "OOOOOOO!O!|O!", &arrays[0], &arrays[1], &arrays[2],
                          &arrays[3], &arrays[4], &arrays[5], &PyTuple_Type, &layouts,
                          &PyTuple_Type, &memories, &PyTuple_Type, &decodes)
        || !(views->views = allocate(8 + PyTuple_Size(memories), sizeof(Py_buffer)))
        || !(table->memories = allocate(PyTuple_Size(memories), sizeof(Bytes)))
        || !(table->layouts = allocate(PyTuple_Size(layouts), sizeof(Layout)))
        || !hold(views, arrays[0], PyBUF_SIMPLE, 8, &columns)
        || !hold(views, arrays[1], PyBUF_WRITABLE, 4, &status)
        || !hold(views, arrays[2], PyBUF_SIMPLE, 1, &table->paths)
        || !hold(views, arrays[3], PyBUF_SIMPLE, 8, &edges)
        || !hold(views, arrays[4], PyBUF_SIMPLE, 8, &sizes)
        || !hold(views, arrays[5], PyBUF_SIMPLE, 8, &times))
        return false;
    table->extents = status.size / 4;
    table->file_count = sizes.size / 8;
    table->layout_count = PyTuple_Size(layouts);
    table->memory_count = PyTuple_Size(memories);
    table->columns = (int64_t *)columns.data;
    table->status = (int32_t *)status.data;
    table->path_edges = (int64_t *)edges.data;
    table->file_sizes = (int64_t *)sizes.data;
    table->file_times = (int64_t *)times.data;
    for (Py_ssize_t n = 0; n < table->layout_count; n++)
        if (!parse_layout(PyTuple_GetItem(layouts, n), &table->layouts[n]))
            return false;
    for (Py_ssize_t n = 0; n < table->memory_count; n++)
        if (!hold(views, PyTuple_GetItem(memories, n), PyBUF_SIMPLE, 1, &table->memories[n]))
            return false;
    if (decodes && !parse_decodes(decodes, held))
        return false;
    int64_t column_count = decodes ? DECODE_COLUMNS : COLUMNS;
    return require(columns.size == table->extents * column_count * 8 && times.size == sizes.size
                       && edges.size == sizes.size + 8,
                   "the columns differ in length");
}

/* A capsule of zeroed memory, which `destroy` must be able to free at any stage. */
static PyObject *new_capsule(size_t size, const char *name, PyCapsule_Destructor destroy)
{
    void *memory = allocate(1, size);
    PyObject *capsule = memory ? PyCapsule_New(memory, name, destroy) : NULL;
    if (!capsule)
        free(memory);
    return capsule;
}

static PyObject *new_table(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule = new_capsule(sizeof(HeldTable), "table", free_table);
    if (capsule && !parse_table(arguments, PyCapsule_GetPointer(capsule, "table")))
        Py_CLEAR(capsule);
    return capsule;
}

static bool parse_part(PyObject *given, Views *views, Part *part)
{
    PyObject *capsule, *out;
    Py_ssize_t first, stop;
    HeldTable *held;
    if (!require(PyTuple_Check(given), "a part is a tuple")
        || !PyArg_ParseTuple(given, "OnnO", &capsule, &first, &stop, &out)
        || !(held = PyCapsule_GetPointer(capsule, "table")))
        return false;
    *part = (Part){&held->table, first, stop, {NULL, 0}};
    return require(0 <= first && first <= stop && stop <= held->table.extents, "no such extents")
        && hold(views, out, PyBUF_WRITABLE, 1, &part->out);
}

static PyObject *execute_now(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Views views = {allocate(1, sizeof(Py_buffer)), 0};
    Part part;
    int64_t failed = -1;
    if (views.views && parse_part(arguments, &views, &part)) {
        Py_BEGIN_ALLOW_THREADS
        failed = execute(&part, false);
        Py_END_ALLOW_THREADS
    }
    release(&views);
    return failed < 0 ? NULL : PyLong_FromLongLong(failed);
}

/* Pools */

static void end_threads(HeldPool *held)
{
    if (held->process != getpid())
        return;
    Py_BEGIN_ALLOW_THREADS
    pool_close(&held->pool);
    Py_END_ALLOW_THREADS
}

static void free_pool(PyObject *capsule)
{
    HeldPool *held = PyCapsule_GetPointer(capsule, "pool");
    end_threads(held);
    free(held);
}

static PyObject *new_pool(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *capsule = new_capsule(sizeof(HeldPool), "pool", free_pool);
    if (capsule) {
        HeldPool *held = PyCapsule_GetPointer(capsule, "pool");
        pool_init(&held->pool);
        held->process = getpid();
        files_set_budget();
    }
    return capsule;
}

static bool is_ours(const HeldPool *held)
{
    return held && require(held->process == getpid(), "the pool belongs to the parent process");
}

static PyObject *grow_pool(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule;
    HeldPool *held;
    int threads;
    if (!PyArg_ParseTuple(arguments, "Oi", &capsule, &threads)
        || !is_ours(held = PyCapsule_GetPointer(capsule, "pool")))
        return NULL;
    pool_grow(&held->pool, threads);
    return Py_BuildValue("");
}

static PyObject *close_pool(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    HeldPool *held = PyCapsule_GetPointer(capsule, "pool");
    if (!held)
        return NULL;
    end_threads(held);
    return Py_BuildValue("");
}

static PyObject *close_idle_files(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    Py_BEGIN_ALLOW_THREADS
    files_close_idle();
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

/* Jobs */

static void free_job(PyObject *capsule)
{
    HeldJob *held = PyCapsule_GetPointer(capsule, "job");
    Pool *pool = held->pool && held->pool->process == getpid() ? &held->pool->pool : NULL;
    if (pool && !pool_has_ended(pool, &held->job)) {
        Py_BEGIN_ALLOW_THREADS
        pool_cancel(pool, &held->job);
        Py_END_ALLOW_THREADS
    }
    release(&held->views);
    Py_XDECREF(held->pool_and_parts);
    free(held->job.parts);
    free(held);
}

static bool parse_job(PyObject *arguments, HeldJob *held)
{
    PyObject *capsule, *parts;
    HeldPool *pool;
    int is_load;
    long long loads_before;
    if (!PyArg_ParseTuple(arguments, "OO!pL", &capsule, &PyTuple_Type, &parts, &is_load,
                          &loads_before)
        || !is_ours(pool = PyCapsule_GetPointer(capsule, "pool"))
        || !(held->views.views = allocate(PyTuple_Size(parts), sizeof(Py_buffer)))
        || !(held->job.parts = allocate(PyTuple_Size(parts), sizeof(Part))))
        return false;
    held->job.is_load = is_load;
    held->job.loads_before = loads_before;
    held->job.part_count = PyTuple_Size(parts);
    for (Py_ssize_t n = 0; n < held->job.part_count; n++)
        if (!parse_part(PyTuple_GetItem(parts, n), &held->views, &held->job.parts[n]))
            return false;
    Py_INCREF(held->pool_and_parts = arguments);
    held->pool = pool;
    return true;
}

static PyObject *start_job(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule = new_capsule(sizeof(HeldJob), "job", free_job);
    HeldJob *held = capsule ? PyCapsule_GetPointer(capsule, "job") : NULL;
    if (held && parse_job(arguments, held))
        pool_submit(&held->pool->pool, &held->job);
    else
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *wait_for_job(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule;
    HeldJob *held;
    double seconds;
    int helps;
    if (!PyArg_ParseTuple(arguments, "Odp", &capsule, &seconds, &helps)
        || !(held = PyCapsule_GetPointer(capsule, "job")) || !is_ours(held->pool)
        || !require(seconds >= 0 && seconds <= 3600, "wait for 0 to 3600 seconds"))
        return NULL;
    /* The GIL is kept where there is nothing to wait for: getting it back can take milliseconds. */
    bool ended = pool_has_ended(&held->pool->pool, &held->job);
    if (!ended && seconds > 0) {
        Py_BEGIN_ALLOW_THREADS
        ended = pool_wait(&held->pool->pool, &held->job, seconds, helps);
        Py_END_ALLOW_THREADS
    }
    return ended ? PyLong_FromLongLong(held->job.failed) : Py_BuildValue("");
}

/* Decoders */

static PyObject *use_libsndfile(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *library;
    unsigned long long open_virtual, readf_float, close;
    if (!PyArg_ParseTuple(arguments, "OKKK", &library, &open_virtual, &readf_float, &close))
        return NULL;
    /* It is never let go, or Python's exit could unload the library under a thread that decodes. */
    Py_INCREF(library);
    sndfile_set_up(open_virtual, readf_float, close);
    return Py_BuildValue("");
}

static PyObject *find_mpeg_ends(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *given_head, *given_data, *given_ends;
    Views views = {allocate(3, sizeof(Py_buffer)), 0};
    Bytes head, data, ends;
    MpegCoding coding;
    int64_t count = -1;
    if (views.views && PyArg_ParseTuple(arguments, "OOO", &given_head, &given_data, &given_ends)
        && hold(&views, given_head, PyBUF_SIMPLE, 1, &head)
        && hold(&views, given_data, PyBUF_SIMPLE, 1, &data)
        && hold(&views, given_ends, PyBUF_WRITABLE, 8, &ends)
        && require(mpeg_coding_at(head, 0, &coding), "that is no head of a packet"))
        count = mpeg_find_ends(&coding, data, (int64_t *)ends.data, ends.size / 8);
    release(&views);
    return count < 0 ? NULL : PyLong_FromLongLong(count);
}

static PyObject *find_steady_ogg_pages(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *first, *last, *data;
    Py_ssize_t first_size, last_size, size;
    unsigned serial;
    int checks_crcs;
    if (!PyArg_ParseTuple(arguments, "y#y#Iy#p", &first, &first_size, &last, &last_size, &serial,
                          &data, &size, &checks_crcs))
        return NULL;
    OggPacket first_header = {.data = (const byte *)first, .size = first_size};
    OggPacket last_header = {.data = (const byte *)last, .size = last_size};
    OggCodec codec;
    if (!ogg_parse_headers(&first_header, &last_header, &codec))
        return Py_BuildValue("yi", "", 0);
    Bytes pages = {(byte *)data, size};
    OggRows steady = ogg_find_steady_pages(pages, &codec, serial, checks_crcs);
    if (!steady.rows)
        return PyErr_NoMemory();
    Py_ssize_t table_size = steady.count * sizeof(OggRow);
    PyObject *result = Py_BuildValue("y#L", (const char *)steady.rows, table_size,
                                     (long long)steady.start_granule);
    free(steady.rows);
    return result;
}

/* Probes */

static PyObject *look_at_files(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *given_paths, *given_rows;
    Views views = {allocate(2, sizeof(Py_buffer)), 0};
    Bytes paths, rows;
    int look;
    double seconds;
    int64_t count = -1;
    if (views.views
        && PyArg_ParseTuple(arguments, "iOOd", &look, &given_paths, &given_rows, &seconds)
        && require(look >= 0 && look < LOOKS, "no such look")
        && hold(&views, given_paths, PyBUF_SIMPLE, 1, &paths)
        && hold(&views, given_rows, PyBUF_WRITABLE, 8, &rows)) {
        Py_BEGIN_ALLOW_THREADS
        count = look_at_each(look, paths, rows, seconds);
        Py_END_ALLOW_THREADS
    }
    release(&views);
    return count < 0 ? NULL : PyLong_FromLongLong(count);
}

static PyMethodDef functions[] = {
    {"look_at_files", look_at_files, METH_VARARGS, "(look, paths, rows, seconds) -> rows done"},
    {"use_libsndfile", use_libsndfile, METH_VARARGS,
     "(library, sf_open_virtual, sf_readf_float, sf_close)"},
    {"find_steady_ogg_pages", find_steady_ogg_pages, METH_VARARGS,
     "(first header, last header, serial, data, checks CRCs) -> (rows, start granule)"},
    {"find_mpeg_ends", find_mpeg_ends, METH_VARARGS,
     "(head, data, ends) -> the number of packets of that coding with which the data starts"},
    {"new_table", new_table, METH_VARARGS,
     "(columns, status, paths, path_edges, file_sizes, file_times, layouts, memories"
     "[, (memory_starts, details, filters)]) -> table"},
    {"execute", execute_now, METH_VARARGS, "(table, first, stop, out) -> extents that failed"},
    {"new_pool", new_pool, METH_NOARGS, "() -> pool, without threads so far"},
    {"grow_pool", grow_pool, METH_VARARGS, "(pool, threads)"},
    {"close_pool", close_pool, METH_O, "(pool)"},
    {"close_idle_files", close_idle_files, METH_NOARGS, "()"},
    {"start_job", start_job, METH_VARARGS,
     "(pool, ((table, first, stop, out), ...), is_load, loads_before) -> job"},
    {"wait_for_job", wait_for_job, METH_VARARGS,
     "(job, seconds, helps) -> extents that failed, or None if it has not ended"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_compiled", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__compiled(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module
        && (PyModule_AddStringConstant(module, "INSTRUCTIONS", choose_instructions()) < 0
            || PyModule_AddIntConstant(module, "MOST_CHANNELS", MOST_CHANNELS) < 0))
        Py_CLEAR(module);
    if (module)
        files_set_up();
    return module;
}
