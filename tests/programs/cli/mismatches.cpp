// Releases blocks wrongly in five ways, or with -DFIXED rightly.
#include "case.h"

struct Base {
    long id;
};
struct Derived : Base {
    long more[2];
};
struct Pooled {
    static void *operator new(size_t size) { return opaque(malloc(size)); }
#ifdef FIXED
    static void operator delete(void *pointer) { free(pointer); }
#endif
    long id;
};

template <typename T> __attribute__((noipa)) T *hide(T *pointer) { return pointer; }

// Jumps to free, as a private operator delete would.
FRAME void release(void *pointer) { free(pointer); }

int main() {
#ifdef FIXED
    for (int i = opaque_size(0); i < (int)opaque_size(3); i++)
        delete[] hide(new int[4]);
    release(hide(malloc(4)));
    free(hide(malloc(4)));
    delete hide(new Derived);
#else
    for (int i = opaque_size(0); i < (int)opaque_size(3); i++)
        delete hide(new int[4]); // @array
    release(hide(new int));
    delete hide((int *)malloc(4));
    delete hide<Base>(new Derived);
#endif
    delete hide(new Pooled);
    NO_TAIL_CALL();
}
