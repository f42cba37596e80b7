// A Python extension whose functions lose things in different ways. build-faulty builds it.
#include <Python.h>
#include <stdlib.h>

#define FUNCTION(name) static PyObject *name(PyObject *module, PyObject *argument)

FUNCTION(keep_reference) {
    Py_INCREF(argument);
    Py_RETURN_NONE;
}

FUNCTION(drop_dict) {
    PyObject *dict = PyDict_New();
    PyDict_SetItemString(dict, "item", argument);
    Py_RETURN_NONE;
}

FUNCTION(release_dict) {
    PyObject *dict = PyDict_New();
    PyDict_SetItemString(dict, "item", argument);
    Py_DECREF(dict);
    Py_RETURN_NONE;
}

FUNCTION(drop_buffer) {
    char *buffer;
    Py_BEGIN_ALLOW_THREADS
    buffer = malloc(PyLong_CheckExact(argument) ? 700 : 900);
    *(volatile char *)buffer = 0;
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FUNCTION(drop_scratch) {
    *(volatile char *)PyMem_Malloc(100) = 0;
    Py_RETURN_NONE;
}

FUNCTION(make_list) { return PyList_New(0); }

// An object with a buffer. Its destructor forgets the buffer if that starts with 'b', and the object
// itself if it starts with 'o'.
typedef struct {
    PyObject_HEAD
    char *buffer;
} Box;

static void destroy_box(PyObject *object) {
    char *buffer = ((Box *)object)->buffer, fault = *buffer;
    if (fault != 'b')
        PyMem_Free(buffer);
    if (fault != 'o')
        PyObject_Free(object);
}

static PyTypeObject box_type = {PyVarObject_HEAD_INIT(NULL, 0) "faulty.Box", sizeof(Box), 0, destroy_box};

FUNCTION(make_box) {
    PyType_Ready(&box_type);
    Box *box = PyObject_New(Box, &box_type);
    box->buffer = PyMem_Malloc(4000);
    *box->buffer = *PyUnicode_AsUTF8(argument);
    return (PyObject *)box;
}

#define ROW(name) {#name, name, METH_O, NULL}
static PyMethodDef functions[] = {ROW(keep_reference), ROW(drop_dict),    ROW(release_dict),
                                  ROW(drop_buffer),    ROW(drop_scratch), ROW(make_list),
                                  ROW(make_box),       {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "faulty", NULL, -1, functions};

// Like many real extensions, it loses a little as it is imported.
PyMODINIT_FUNC PyInit_faulty(void) {
    *(volatile char *)malloc(333) = 0;
    PyUnicode_FromString("a name that nothing keeps");
    return PyModule_Create(&definition);
}
