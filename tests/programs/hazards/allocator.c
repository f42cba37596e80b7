// The allocator's edges, and plugins that bring their own ways of allocating.
#include "scene.h"

static void show(const char *call, void *pointer) {
    printf("%s: %s, errno %d\n", call, pointer ? "a block" : "null", errno);
    free(pointer);
}

#define SHOW(call) (errno = 0, show(#call, opaque(call)))

SCENE(edges) {
    size_t huge = opaque_size(SIZE_MAX), zero = opaque_size(0), odd = opaque_size(24);
    SHOW(malloc(huge)), SHOW(malloc(zero)), SHOW(calloc(huge, 2)), SHOW(calloc(zero, huge));
    SHOW(realloc(NULL, zero)), SHOW(realloc(malloc(8), zero)), SHOW(reallocarray(NULL, huge, 2));
    SHOW(reallocarray(malloc(8), zero, 8)), SHOW(memalign(odd, 8)), SHOW(memalign(huge, 8));
    SHOW(aligned_alloc(odd, 48)), SHOW(aligned_alloc(zero, 8)), SHOW(aligned_alloc(64, huge));
    SHOW(valloc(huge)), SHOW(pvalloc(huge)), SHOW(pvalloc(zero));
    for (size_t alignment = 0; alignment <= 32; alignment += 4) {
        void *result = &result;
        int status = posix_memalign(&result, alignment, alignment == 32 ? huge : 8);
        printf("posix_memalign %zu: %d, %s\n", alignment, status, result == &result ? "unset" : "set");
        free(status ? NULL : result);
    }
    CHECK(malloc_usable_size(NULL) == 0);
    for (size_t size = 0; size < 2000; size += 7) {
        char *bytes = opaque(malloc(size));
        size_t usable = malloc_usable_size(bytes);
        CHECK(usable >= size && usable < size + size / 4 + 48);
        bytes = opaque(realloc(memset(bytes, 'x', usable), usable + 100));
        CHECK(bytes[usable - 1] == 'x');
        free(bytes);
    }
    plant();
}

SCENE(perturbed) {
    unsigned char *bytes = opaque(malloc(5000));
    printf("%x %x\n", bytes[100], bytes[4999]);
    free(bytes), plant();
}

static __thread void *volatile local;

FRAME void hold_and_plant(void) { local = block(1008), plant(); }

static void *plant_and_park(void *unused) { (void)unused, run(hold_and_plant), arrive(), park(); }

static void *outlive(void *thread) { pthread_join((pthread_t)thread, NULL), exit(0); }

// In each of these the lost block is the last that its thread allocates.
SCENE(newest_of_main_thread) { hold_and_plant(); }
SCENE(newest_of_live_thread) { start_thread_at(plant_and_park), await_arrivals(1); }

SCENE(newest_of_finished_main_thread) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, outlive, (void *)pthread_self()) == 0);
    run(plant);
    syscall(SYS_exit, 0);
}

// The first block's slack points to the lost one, if the allocator has left it so.
SCENE(grows_over_slack) {
    plant();
    char *text = strcpy(opaque(malloc(8)), "content");
    for (size_t size = 100; size < 1000000; size *= 10)
        CHECK(strcmp(local = text = opaque(realloc(text, size)), "content") == 0);
}

static void call_plugin(const char *name, int flags) {
    ((void (*)(void))plugin_symbol(open_plugin(name, flags), "work"))();
}

SCENE(plugin_with_standard_operators) { call_plugin("libstandard.so", RTLD_LOCAL); }
SCENE(plugin_with_own_operators) { call_plugin("libown.so", RTLD_LOCAL); }
SCENE(deep_bound_plugin) { call_plugin("libstandard.so", RTLD_DEEPBIND); }

SCENE(other_namespace) { CHECK(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW) != NULL); }

// As Python's ctypes does it.
SCENE(allocator_by_version) {
    void *(*allocate)(size_t) = dlvsym(RTLD_DEFAULT, "malloc", FIRST_GLIBC);
    void (*release)(void *) = dlvsym(RTLD_DEFAULT, "free", FIRST_GLIBC);
    opaque(allocate(112));
    release(block(1008));
}

SCENE(allocator_by_handle) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    void *(*allocate)(size_t) = plugin_symbol(library, "malloc");
    void (*release)(void *) = plugin_symbol(library, "free");
    opaque(allocate(112));
    release(block(1008));
}
