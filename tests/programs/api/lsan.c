// Calls LeakSanitizer's interface through weak references, as GLib does.
#include "case.h"

#define WEAK __attribute__((weak))
WEAK void __lsan_disable(void);
WEAK void __lsan_enable(void);
WEAK void __lsan_ignore_object(const void *);
WEAK void __lsan_register_root_region(const void *, size_t);
WEAK void __lsan_unregister_root_region(const void *, size_t);
WEAK void __lsan_do_leak_check(void);
WEAK int __lsan_do_recoverable_leak_check(void);

int __lsan_is_turned_off(void) { return getenv("TURNED_OFF") != NULL; }
const char *__lsan_default_suppressions(void) { return "# Known\nleak:known_leak\n"; }

// Frees so much that addresses are reused soon.
FRAME void get_busy(void) {
    for (int i = 0; i < 60000; i++)
        free(opaque(malloc(i % 4 ? 24 : 3000)));
}

FRAME void objects(void) {
    __lsan_ignore_object(block_holding(100, block_holding(200, (char *)block(300) + 7)));
    __lsan_ignore_object((char *)block(40 << 20) + (39 << 20));
    __lsan_ignore_object(NULL);
    __lsan_ignore_object(&arrivals);
    void *kept = block(400);
    __lsan_ignore_object(kept);
    CHECK(realloc(kept, opaque_size((size_t)1 << 60)) == NULL);
    lose(11);
}

// Each block comes from the same stack, and most from an address that was once ignored.
FRAME void reuse(void) {
    get_busy();
    for (size_t i = 0; i < opaque_size(2000); i++) {
        void *made = block(24);
        if (i < opaque_size(1000)) {
            __lsan_ignore_object(made);
            free(made);
        }
    }
}

FRAME void lose_13(void) { lose(13); }

FRAME void *other_thread(void *unused) {
    run(lose_13);
    return unused;
}

FRAME void scopes(void) {
    void *earlier = block(500);
    __lsan_enable();
    for (int round = 0; round < 2; round++) {
        __lsan_disable();
        __lsan_disable();
        get_busy();
        pthread_join(start_thread_at(other_thread), NULL);
        __lsan_enable();
        for (size_t i = 0; i < opaque_size(3); i++)
            block_holding(24, earlier);
        __lsan_enable();
        lose(7);
    }
}

// The pool is lost, so only a region in it can hold a block.
FRAME void regions(void) {
    void **pool = block(64);
    pool[0] = block(1000);
    pool[4] = block(2000);
    __lsan_register_root_region(pool, 8);
    __lsan_register_root_region(pool, 8);
    __lsan_register_root_region(pool + 4, 8);
    __lsan_register_root_region((void *)PAGE, PAGE);
    __lsan_unregister_root_region(pool, 8);
    __lsan_unregister_root_region(pool + 4, 8);
}

FRAME void recoverable(void) {
    void *held = block(50);
    int before = __lsan_do_recoverable_leak_check();
    run(lose_13);
    printf("%d %d\n", before, __lsan_do_recoverable_leak_check());
    free(held);
}

FRAME void early_check(void) {
    static void *volatile abandoned;
    abandoned = block(600);
    __lsan_ignore_object(block(700));
    run(lose_13);
    __lsan_do_leak_check();
    abandoned = NULL;
    lose(800);
    __lsan_do_leak_check();
}

FRAME void known_leak(void) {
    block_holding(900, block(90));
    NO_TAIL_CALL();
}

FRAME void suppressions(void) {
    known_leak();
    lose(17);
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && __lsan_ignore_object);
    run((void (*)(void))plugin_symbol(RTLD_DEFAULT, argv[1]));
}
