// Blocks that are lost in four ways. With an argument, none is.
#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

static bool is_fixed;

struct Shape {
    virtual void release() = 0;
};

struct Line : Shape {
    std::vector<int> points = std::vector<int>(10);
    void release() override { points = std::vector<int>(); }
};

struct Counted {
    ~Counted() { asm volatile(""); }
    long value;
};

struct Mesh : Shape {
    std::vector<int> faces = std::vector<int>(100);
    Counted *counted = new Counted[5];
    void release() override {
        faces = std::vector<int>();
        delete[] counted;
    }
};

struct Pair {
    void *first, *second;
};

__attribute__((noinline)) void *wrapped_malloc(size_t size) {
    void *volatile block = malloc(size);
    return block;
}

__attribute__((noinline)) void wrapped_free(void *block) {
    free(block);
    asm volatile("");
}

__attribute__((noinline)) void lose_through_base() {
    Shape *volatile shapes[] = {new Line, new Line, new Mesh, new Mesh};
    for (Shape *shape : shapes) {
        if (is_fixed)
            shape->release();
        operator delete(shape); // @base
    }
}

__attribute__((noinline)) void lose_in_pair() {
    Pair *pair = (Pair *)wrapped_malloc(sizeof(Pair)); // @pair
    pair->first = wrapped_malloc(11);
    pair->second = is_fixed ? nullptr : wrapped_malloc(22);
    wrapped_free(pair->first);
    wrapped_free(pair); // @pair-freed
    asm volatile("");
}

// The holder has a page that cannot be read.
__attribute__((noinline)) void lose_in_guarded_table() {
    void **table = (void **)aligned_alloc(getpagesize(), 1 << 21);
    table[100000] = is_fixed ? nullptr : wrapped_malloc(33);
    table[1024] = table;
    mprotect((char *)table + 2 * getpagesize(), getpagesize(), PROT_NONE);
    wrapped_free(table); // @table-freed
    asm volatile("");
}

// Its address is that of a block which a freed holder once pointed to.
__attribute__((noinline)) void lose_with_no_holder() {
    void **holder = (void **)wrapped_malloc(200);
    void *first = *holder = wrapped_malloc(444);
    wrapped_free(holder);
    wrapped_free(first);
    void *volatile second = wrapped_malloc(444);
    if (second != first)
        abort();
    wrapped_free(is_fixed ? second : nullptr);
    second = nullptr;
}

int main(int argc, char **) {
    is_fixed = argc > 1;
    lose_through_base();
    lose_in_pair();
    lose_in_guarded_table();
    lose_with_no_holder();
}
