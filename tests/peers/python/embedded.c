// Starts an interpreter twice. With an argument, it loses some lists in the first.
#include <Python.h>

int main(int count, char **arguments) {
    for (int round = 0; round < 2; round++) {
        Py_Initialize();
        PyRun_SimpleString("import json; kept = json.loads('[1, 2, {}]')");
        for (int index = 0; index < 10; index++) {
            PyObject *list = PyList_New(3);
            if (count == 1 || round == 1)
                Py_DECREF(list);
        }
        Py_Finalize();
    }
}
