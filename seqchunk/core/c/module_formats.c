/* What Python's readers of formats call outside any table: probes, and searches for packets. */
#include "module.h"

#include <stdlib.h>

#include "mpeg.h"
#include "ogg.h"
#include "probe.h"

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

PyMethodDef format_functions[] = {
    {"look_at_files", look_at_files, METH_VARARGS, "(look, paths, rows, seconds) -> rows done"},
    {"use_libsndfile", use_libsndfile, METH_VARARGS,
     "(library, sf_open_virtual, sf_readf_float, sf_close)"},
    {"find_steady_ogg_pages", find_steady_ogg_pages, METH_VARARGS,
     "(first header, last header, serial, data, checks CRCs) -> (rows, start granule)"},
    {"find_mpeg_ends", find_mpeg_ends, METH_VARARGS,
     "(head, data, ends) -> the number of packets of that coding with which the data starts"},
    {NULL, NULL, 0, NULL},
};
