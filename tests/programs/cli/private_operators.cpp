// A library with operators of its own (-DPLUGIN), and a program that trades objects with it.
// With -DREPLACED the library defines them; otherwise a static C++ runtime brings them.
// With an argument the program also frees a block wrongly.
#include "case.h"
#include <new>

struct Shape {
    virtual ~Shape();
};

extern "C" {
long *make_one(), *make_many();
Shape *make_shape();
void take_one(long *), take_many(long *), take_last(long *);
}

#ifdef PLUGIN
#ifdef REPLACED
void *operator new(size_t size) { return malloc(size); }
void *operator new[](size_t size) { return operator new(size); }
void operator delete(void *pointer) noexcept { free(pointer); }
void operator delete(void *pointer, size_t) noexcept { free(pointer); }
void operator delete[](void *pointer) noexcept { free(pointer); }
#endif

Shape::~Shape() {}
long *make_one() { return new long(1); }
long *make_many() { return new long[4](); }
Shape *make_shape() { return new Shape; }
void take_one(long *one) {
    delete one;
    NO_TAIL_CALL();
}
void take_many(long *many) {
    delete[] many;
    NO_TAIL_CALL();
}
// Leaves no frame in this library.
void take_last(long *one) { delete one; }
#else
int main(int argc, char **) {
    delete make_one();
    delete[] make_many();
    delete make_shape();
    take_one(new long);
    take_many(new long[4]);
    take_last(new long);
    if (argc > 1)
        free(opaque(new long)); // @wrong
    NO_TAIL_CALL();
}
#endif
