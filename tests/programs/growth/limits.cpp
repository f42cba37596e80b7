// Fills the heap a megabyte at a time, and then makes requests that cannot be met.
#include <cerrno>
#include <cstdlib>
#include <new>

static void *volatile blocks[30];
static void *volatile result;

static void must_have_failed() {
    if (result || errno != ENOMEM)
        abort();
    errno = 0;
}

int main() {
    for (auto &block : blocks)
        block = malloc(1 << 20); // @megabyte

    volatile int count = -4;
    volatile size_t huge = size_t(1) << 60;
    for (volatile int i = 0; i < 3; i = i + 1) {
        result = realloc(blocks[0], huge); // @huge
        must_have_failed();
    }
    result = malloc(count * sizeof(int)); // @negative
    must_have_failed();
    result = calloc(huge, huge); // @overflow
    must_have_failed();
    try {
        result = new char[huge]; // @new
        abort();
    } catch (const std::bad_alloc &) {
    }
    for (auto &block : blocks)
        free(block);
}
