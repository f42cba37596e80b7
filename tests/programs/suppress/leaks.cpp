// Leaks of every kind, through every sort of frame that a suppression can name.
// With -DFIXED it loses nothing.
#include "case.h"
#include <new>
#include <thread>

#ifdef FIXED
#define LOSE(pointer, release) release(pointer)
#else
#define LOSE(pointer, release) opaque(pointer)
#endif

void *kept, *inside;

namespace shapes {
INLINE void inlined() { LOSE(opaque(malloc(10)), free); } // @inlined
__attribute__((noipa)) void outer(int) { inlined(); }     // @outer
} // namespace shapes

FRAME void *node() { return block(100); }
FRAME void *twig() { return block(300); }

#ifdef FIXED
FRAME void list() { free(node()); }
FRAME void tree() { free(twig()); }
FRAME void mismatch() {}
#else
FRAME void list() { block_holding(20, node()); }
FRAME void tree() { block_holding(30, twig()); }
FRAME void mismatch() {
    free(opaque(new char[5]));
    NO_TAIL_CALL();
}
#endif

FRAME void keep() { kept = block(40); }

FRAME void recurse(int depth) {
    if (depth == 0)
        LOSE(block(50), free);
    else
        recurse(depth - 1);
    NO_TAIL_CALL();
}

FRAME void deep() {
    recurse(20);
    NO_TAIL_CALL();
}

__attribute__((cold, noipa)) static void unlikely() {}

// The optimiser moves the allocation into `seldom.cold`.
FRAME void seldom(bool happens) {
    if (happens) {
        unlikely();
        lose(1016);
    }
    NO_TAIL_CALL();
}

// Valgrind shows several of these under another name.
FRAME void allocators() {
    void *aligned;
    CHECK(posix_memalign(&aligned, 64, 1001) == 0);
    opaque(aligned);
    opaque(aligned_alloc(64, 1024));
    opaque(valloc(1003));
    opaque(memalign(32, 1004));
    opaque(calloc(1, 1005));
    opaque(realloc(opaque(NULL), 1006));
    opaque(realloc(block(1), 1007));
    opaque(reallocarray(opaque(NULL), 1, 1008));
    opaque(reallocarray(block(1), 1, 1009));
    opaque(strdup((char *)opaque((void *)"text")));
    opaque(new long);
    opaque(new (std::nothrow) char[1011]);
    opaque(new (std::align_val_t(64)) char[1012]);
    seldom(true);
    inside = (char *)block(1013) + 3;
    std::thread([] { run([] { lose(1014); }); }).join();
}

static void early(int, char **) {
    if (getenv("ALLOCATORS"))
        run([] { lose(1015); });
    NO_TAIL_CALL();
}
__attribute__((section(".init_array"), used)) static auto *before_main = early;

int main() {
    run([] {
        shapes::outer(1);
        list();
        tree();
        keep();
        deep();
        mismatch();
        if (getenv("ALLOCATORS"))
            allocators();
        NO_TAIL_CALL();
    });
    return 0;
}
