// Visitors and the error handler.
#include "../cuda/scenes.h"
#include <leakshim.h>

// Allocates, and spoils errno, as a careless visitor would.
HELPER void print_event(const leakshim_event *event, void *) {
    free(block(1001));
    if (event->size >= 1000 && event->size < 1010)
        dprintf(1, "%c%d:%zu ", event->kind == LEAKSHIM_ALLOCATED ? '+' : '-', event->space,
                event->size);
    errno = EIO;
}

SCENE(events) {
    use_device(0);
    for (int i = 0; i < 60000; i++)
        free(opaque(malloc(24)));
    void *earlier = block(1000);
    CHECK(leakshim_add_visitor(print_event, NULL) == LEAKSHIM_OK);
    errno = 0;
    free(earlier);
    CHECK(errno == 0);
    free(opaque(realloc(block(1002), 1003)));
    delete[] (char *)opaque(new char[1004]);
    OK(cuMemFree_v2(buffer(1005)));
    CHECK(leakshim_remove_visitor(print_event, &earlier) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_remove_visitor(print_event, NULL) == LEAKSHIM_OK);
    free(block(1006));
}

// The count is freed as soon as the visitor has been removed.
SCENE(visitors_come_and_go) {
    static int is_over;
    pthread_t thread = start_thread_at([](void *) {
        while (!__atomic_load_n(&is_over, __ATOMIC_SEQ_CST))
            free(block(24));
        return opaque(NULL);
    });
    auto count = [](const leakshim_event *, void *counter) {
        __atomic_add_fetch((int *)counter, 1, __ATOMIC_SEQ_CST);
    };
    for (int round = 0; round < 50; round++) {
        int *counter = (int *)map_anonymous(PAGE, MAP_PRIVATE);
        CHECK(leakshim_add_visitor(count, counter) == LEAKSHIM_OK);
        while (__atomic_load_n(counter, __ATOMIC_SEQ_CST) == 0)
            usleep(100);
        CHECK(leakshim_remove_visitor(count, counter) == LEAKSHIM_OK);
        munmap(counter, PAGE);
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_SEQ_CST);
    pthread_join(thread, NULL);
    // Only the shim knows of these blocks.
    for (int i = 0; i < 8; i++)
        CHECK(leakshim_add_visitor(count, block(4)) == LEAKSHIM_OK);
    CHECK(leakshim_add_visitor(count, NULL) == LEAKSHIM_UNABLE);
}

HELPER void make_errors() {
    use_device(0);
    free(opaque(new char[10]));
    CUdeviceptr twice = buffer(20);
    cuMemFree_v2(twice), cuMemFree_v2(twice);
    CHECK(!leakshim_allocate(opaque_size((size_t)1 << 60)) && errno == ENOMEM);
    CHECK(!leakshim_allocate(opaque_size(-8)));
}

HELPER int print_error(const leakshim_error *error, void *takes) {
    printf("%d %s: %zd\n", error->kind, error->message, error->size);
    return takes != NULL;
}

SCENE(errors_taken) {
    leakshim_set_error_handler(print_error, &arrivals);
    make_errors();
}

SCENE(errors_passed_on) {
    leakshim_set_error_handler(print_error, NULL);
    make_errors();
}

int main(int, char **argv) { return play(argv[1]); }
