/* Makes the core's tables of those that ../fill.py gives, and checks their shapes. */
#include "module.h"

#include <stdlib.h>
#include <string.h>

#include "resample.h"

typedef struct {
    Table table;
    Views views, filter_views;
} HeldTable;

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
                             &groups, &layout->channels, &picks, &picks_size, &mean, &pad,
                             &pad_size)
        || !require(table_size <= 1024 && picks_size <= 4 * MOST_CHANNELS
                        && pad_size <= LARGEST_VALUE,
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

static PyObject *new_table(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *capsule = new_capsule(sizeof(HeldTable), "table", free_table);
    if (capsule && !parse_table(arguments, PyCapsule_GetPointer(capsule, "table")))
        Py_CLEAR(capsule);
    return capsule;
}

bool parse_part(PyObject *given, Views *views, Part *part)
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

PyMethodDef table_functions[] = {
    {"new_table", new_table, METH_VARARGS,
     "(columns, status, paths, path_edges, file_sizes, file_times, layouts, memories"
     "[, (memory_starts, details, filters)]) -> table"},
    {"execute", execute_now, METH_VARARGS, "(table, first, stop, out) -> extents that failed"},
    {NULL, NULL, 0, NULL},
};
