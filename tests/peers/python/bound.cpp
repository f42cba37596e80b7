// pybind11 lists each instance by a borrowed pointer, in a table just like the one that owns them here.
#include <pybind11/pybind11.h>
#include <unordered_map>

struct Point {
    double x[100];
};

std::unordered_map<Point *, pybind11::object> *owned;

PYBIND11_MODULE(bound, module) {
    owned = new std::unordered_map<Point *, pybind11::object>;
    pybind11::class_<Point>(module, "Point").def(pybind11::init<>());
    module.def("own", [](pybind11::object point) { (*owned)[point.cast<Point *>()] = point; });
    module.def("pass_on", [](pybind11::object point, bool leaks) {
        if (leaks)
            point.release();
    });
}
