// A stale pointer frees the block that has taken its address, whose own free then fails.
//
// $ gcc -g -DDRIVER -shared -fPIC -Wl,-soname,libcuda.so.1 $SOURCE -o libcuda.so.1
// $ gcc -g -O0 $SOURCE -o app -L. -l:libcuda.so.1 -Wl,-rpath,$PWD
// $ report-cli run -- ./app stale
//   has (?s)Invalid device free.*release_second.*reused.*allocate_first
//   has release_first
// $ report-cli gate -- ./app
#include <stddef.h>

typedef unsigned long long Address;

#ifdef DRIVER
// It has room for one block.
static int is_taken;

int cuMemAlloc_v2(Address *address, size_t size) {
    *address = 0x700000000000;
    return is_taken++ ? 2 : 0;
}

int cuMemFree_v2(Address address) { return is_taken ? is_taken = 0 : 1; }
#else
int cuMemAlloc_v2(Address *, size_t), cuMemFree_v2(Address);

static Address first, second;

static void allocate_first(void) { cuMemAlloc_v2(&first, 100); }
static void release_first(void) { cuMemFree_v2(first); }
static void release_second(void) { cuMemFree_v2(second); }

int main(int count, char **arguments) {
    allocate_first();
    release_first();
    cuMemAlloc_v2(&second, 200);
    if (count > 1)
        cuMemFree_v2(first);
    release_second();
}
#endif
