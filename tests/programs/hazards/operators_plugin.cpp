// A C++ library that loses 112 bytes, allocates in its constructor, and runs out of memory.
// With OWN_OPERATORS it replaces new and delete, and checks that its own are the ones in use.
#include "case.h"

#include <new>
#include <string>

static std::string from_constructor(100, 'x');

#ifdef OWN_OPERATORS
static volatile int news;

__attribute__((noipa)) void *operator new(size_t size) {
    news = news + 1;
    void *pointer = malloc(size);
    return pointer ? pointer : throw std::bad_alloc();
}

__attribute__((noipa)) void operator delete(void *pointer) noexcept { free(pointer); }
__attribute__((noipa)) void operator delete(void *pointer, size_t) noexcept { free(pointer); }
#endif

FRAME void work() {
    delete[] static_cast<char *>(opaque(new char[40]));
    opaque(new char[112]());
    try {
        opaque(new char[opaque_size(size_t{1} << 60)]);
        CHECK(!"new throws");
    } catch (const std::bad_alloc &) {
    }
#ifdef OWN_OPERATORS
    CHECK(news == 4);
#endif
}
