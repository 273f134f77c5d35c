/* Pools of threads and their jobs, as ../fill.py starts, awaits and ends them. */
#include "module.h"

#include <stdlib.h>
#include <unistd.h>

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

PyMethodDef pool_functions[] = {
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
