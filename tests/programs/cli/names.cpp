// Loses one block through an inlined method and a template, and one through a C function.
#include "case.h"

namespace shapes {
struct Factory {
    __attribute__((always_inline)) void *inlined(size_t size) {
        return opaque(malloc(size)); // @inlined
    }
};

template <typename T> __attribute__((noipa)) void make(T size) {
    Factory().inlined(size); // @make
    NO_TAIL_CALL();
}
} // namespace shapes

FRAME void exported(void) {
    lose(8);
    NO_TAIL_CALL();
}

int main() {
    shapes::make(4000); // @main
    exported();
    scrub(32 * 1024);
}
