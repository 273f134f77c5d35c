/* The core as a Python module. Tables, pools and jobs are capsules, and each holds on to the
 * buffers that it uses. A function that gives false or NULL has set Python's error. */
#ifndef SEQCHUNK_MODULE_H
#define SEQCHUNK_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "decode.h"

#pragma GCC visibility push(hidden)

/* module.c */

/* The buffers that are held. Their owner allocates room for all before it holds the first. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Views;

void *allocate(Py_ssize_t count, size_t size);
bool require(bool condition, const char *message);
/* `item` is the size of the numbers that the buffer is read as. */
bool hold(Views *views, PyObject *object, int flags, int item, Bytes *bytes);
void release(Views *views);
/* A capsule of zeroed memory, which `destroy` must be able to free at any stage. */
PyObject *new_capsule(size_t size, const char *name, PyCapsule_Destructor destroy);

/* module_tables.c */

bool parse_part(PyObject *given, Views *views, Part *part);

/* What module_tables.c, module_pools.c and module_formats.c each add to the module. */
extern PyMethodDef table_functions[], pool_functions[], format_functions[];

#pragma GCC visibility pop

#endif
