// With -DDRIVER, a driver whose one block lies at an address that two small ints also spell, and
// that keeps a thread-local copy of it. The program loses the block, or holds it as it is told.
#ifdef DRIVER
#include <stddef.h>

static __thread volatile unsigned long long latest;

int cuMemAlloc_v2(unsigned long long *address, size_t size) {
    return (void)size, *address = latest = 0x200000000, 0;
}
#else
#include "case.h"

static int (*allocate)(void **, size_t);
static int is_held;

FRAME void use_device(void) {
    void *buffer;
    pthread_key_t key;
    CHECK(allocate(&buffer, 1001) == 0 && pthread_key_create(&key, NULL) == 0);
    pthread_setspecific(key, is_held ? buffer : NULL);
}

static void *end_at_once(void *unused) { return unused; }
static void *stay(void *unused) { (void)unused, arrive(), park(); }

int main(int count, char **arguments) {
    is_held = count > 1, (void)arguments;
    allocate = plugin_symbol(open_plugin("libcuda.so.1", 0), "cuMemAlloc_v2");
    // Threads in each state, as the state is one of the ints.
    pthread_detach(start_thread_at(stay)), start_thread_at(stay), start_thread_at(end_at_once);
    await_arrivals(2);
    // With a zero before it, this 2 would spell the address too.
    arrivals = 0;
    run(use_device);
}
#endif
