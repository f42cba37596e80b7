// What differs between glibcs and kernels. Each scene loses 112 bytes and nothing else, unless it
// says otherwise.
#include "scene.h"
#include "thread_states.h"

#include <link.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <threads.h>

static void *volatile kept[4];

static void check_growth(size_t size, size_t new_size) {
    unsigned char *bytes = opaque(realloc(memset(block(size), 0xab, size), new_size));
    for (size_t i = size - 64; i < size; i++)
        CHECK(bytes[i] == 0xab);
    free(bytes);
}

// Where a mapped chunk ends has changed between releases.
SCENE(grows_mapped_blocks) {
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    for (size_t size = (1 << 18) - 64; size <= 1 << 18; size += 4)
        check_growth(size, 2 * size), check_growth(size, size + 8);
    plant();
}

// Under MALLOC_CHECK_ and mcheck, glibc aborts if a byte after the requested size has changed.
SCENE(uses_every_small_size) {
    for (int round = 0; round < 8; round++)
        for (size_t size = 64; size < 1100; size++)
            check_growth(size, size + 1);
    plant();
}

// The first, and the 17th, leave the quarantine by different ways.
SCENE(only_pointer_in_freed_mapping) {
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    void *lost = block(112);
    for (int i = 0; i < 20; i++) {
        void **large = block(200000);
        large[0] = large[100] = large[200000 / sizeof *large - 1] = lost;
        free(opaque(large));
    }
}

FRAME void leave_pointers_in_freed_blocks(void) {
    void *lost = block(112), **holders[40];
    for (int i = 0; i < 40; i++)
        holders[i] = block(60000), holders[i][1000] = lost;
    kept[0] = block(60000);
    for (int i = 0; i < 40; i++)
        free(holders[i]);
}

// malloc goes on in mappings that the kernel does not name.
static void block_the_break(void) {
    free(block(1));
    char *end = (char *)(((uintptr_t)sbrk(0) + PAGE - 1) & -PAGE);
    CHECK(mmap(end, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == end);
}

SCENE(break_is_blocked) { block_the_break(), leave_pointers_in_freed_blocks(); }

// These blocks pass the shim by, so it knows of none, live or freed, outside the break segment.
FRAME void leave_pointers_in_unseen_blocks(void) {
    void *__libc_malloc(size_t), __libc_free(void *);
    void *lost = block(112), **holders[40];
    for (int i = 0; i < 40; i++)
        holders[i] = __libc_malloc(60000), holders[i][1000] = lost;
    for (int i = 0; i < 40; i++)
        __libc_free(opaque(holders[i]));
}

SCENE(break_is_blocked_and_all_is_freed) { block_the_break(), run(leave_pointers_in_unseen_blocks); }

static void *free_in_other_arena(void *unused) { return leave_pointers_in_freed_blocks(), unused; }

SCENE(freed_in_other_arena) { pthread_join(start_thread_at(free_in_other_arena), NULL); }

FRAME void copy_over_stack(void *lost, size_t count) {
    void *volatile copies[count];
    for (size_t i = 0; i < count; i++)
        copies[i] = lost;
    (void)copies[0];
}

static uintptr_t hidden;

FRAME void hide(void) { hidden = ~(uintptr_t)block(112); }
FRAME void litter(void) { copy_over_stack((void *)~hidden, 512); }

static int litter_and_end(void *unused) {
    litter(), arrive(), await_arrivals(4);
    return unused != NULL;
}

static int hold_and_park(void *unused) {
    void *volatile held = block(1008);
    (void)held, (void)unused, arrive(), park();
}

// Since glibc 2.42 a guard need not be a mapping of its own, so these stacks are all in one.
SCENE(finished_threads_around_live_one) {
    thrd_t threads[4];
    run(hide);
    for (int i = 0; i < 4; i++)
        CHECK(thrd_create(&threads[i], i == 1 ? hold_and_park : litter_and_end, NULL) == 0);
    thrd_join(threads[0], NULL), thrd_detach(threads[2]), await_survivors(2);
}

static sem_t never;
static pthread_t sleeper;

static void *litter_and_wait(void *how) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    litter(), scrub_registers(), arrive();
    for (;;)
        switch ((long)how) {
        case 0: sleep(1000); break;
        case 1: pthread_mutex_lock(&mutex), pthread_cond_wait(&condition, &mutex); break;
        case 2: sem_wait(&never); break;
        case 3: pthread_join(sleeper, NULL); break;
        default: poll(NULL, 0, -1);
        }
    return NULL;
}

// Before glibc 2.34 some of these wait in libpthread.
SCENE(threads_wait_over_litter) {
    run(hide), sem_init(&never, 0, 0);
    for (long how = 0; how < 5; how++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, litter_and_wait, (void *)how) == 0);
        if (how == 0)
            sleeper = thread;
    }
    await_arrivals(5), await_sleepers(5);
}

static void *make_result_when_told(void *size) { return await_arrivals(1), block((size_t)size); }

static pthread_t start_making(size_t size) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, make_result_when_told, (void *)size) == 0);
    return thread;
}

static void *join(void *thread) { return pthread_join((pthread_t)thread, NULL), NULL; }

SCENE(joins_fail) {
    pthread_t thread = start_making(1008), joiner;
    CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY);
    CHECK(pthread_timedjoin_np(thread, NULL, &(struct timespec){1, 0}) == ETIMEDOUT);
    CHECK(pthread_create(&joiner, NULL, join, (void *)thread) == 0);
    void *ending;
    CHECK(pthread_cancel(joiner) == 0 && pthread_join(joiner, &ending) == 0);
    CHECK(ending == PTHREAD_CANCELED);
    arrive(), await_survivors(1), plant();
}

SCENE(join_succeeds_at_last) {
    pthread_t thread = start_making(112);
    CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY);
    for (arrive(); pthread_tryjoin_np(thread, NULL) != 0;)
        usleep(500);
}

static void *detach_and_return(void *unused) {
    return (void)unused, pthread_detach(pthread_self()), block(112);
}

SCENE(thread_detaches_itself) { start_thread_at(detach_and_return), await_survivors(1); }

SCENE(daemon_fails) {
    refuse_clone();
    CHECK(daemon(1, 1) == -1 && errno == EPERM);
    plant(), exit(3);
}

static int stay_in_callback(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)module, (void)size, (void)unused, arrive(), park();
}

static void *hold_loaders_lock(void *unused) {
    return dl_iterate_phdr(stay_in_callback, NULL), unused;
}

static int allocate(void *unused) { return free(block(40)), unused != NULL; }
static void *allocate_too(void *unused) { return allocate(unused), unused; }

static void call_every_kind_of_hook(void *(*from_plugin)(size_t)) {
    thrd_t thread;
    free(from_plugin(24));
    CHECK(thrd_create(&thread, allocate, NULL) == 0 && thrd_join(thread, NULL) == 0);
    CHECK(pthread_join(start_thread_at(allocate_too), NULL) == 0);
    CHECK(munmap(map_anonymous(PAGE, MAP_PRIVATE), PAGE) == 0);
    CHECK(dlsym(RTLD_DEFAULT, "cuInit") == NULL);
}

// A thread that throws holds the same lock, and a forked child never gets it back.
SCENE(loaders_lock_is_held) {
    void *(*from_plugin)(size_t) = plugin_symbol(open_plugin("libplugin.so", 0), "allocate");
    start_thread_at(hold_loaders_lock), await_arrivals(1);
    pid_t child = fork();
    call_every_kind_of_hook(from_plugin);
    if (child == 0)
        _exit(0);
    await_child(child, 0), plant();
}

static void *load_and_unload(void *name) {
    for (;;) {
        void *plugin = open_plugin(name, 0), *(*from_plugin)(size_t);
        from_plugin = plugin_symbol(plugin, "allocate");
        free(from_plugin(24)), dlclose(plugin);
        // This one is mapped, and unmapped again when a symbol proves to be missing.
        CHECK(dlopen("libbroken.so", RTLD_NOW) == NULL);
        if (__atomic_add_fetch(&arrivals, 1, __ATOMIC_SEQ_CST) > 600)
            return NULL;
    }
}

// Each of these calls makes the shim search the libraries, which are coming and going.
SCENE(searches_while_libraries_go) {
    pthread_t loaders[2];
    CHECK(pthread_create(&loaders[0], NULL, load_and_unload, "libplugin.so") == 0);
    CHECK(pthread_create(&loaders[1], NULL, load_and_unload, "libplugin2.so") == 0);
    while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) < 600) {
        thrd_t thread;
        CHECK(thrd_create(&thread, allocate, NULL) == 0 && thrd_join(thread, NULL) == 0);
    }
    pthread_join(loaders[0], NULL), pthread_join(loaders[1], NULL), plant();
}

// The shim stands in front of these, and an older glibc lacks them.
extern int newer_exec(void) __asm__("execveat") __attribute__((weak));

SCENE(probes_for_newer_functions) {
    printf("%d %d\n", newer_exec != NULL, dlsym(RTLD_DEFAULT, "pthread_clockjoin_np") != NULL);
    plant();
}

// Reading all of it would take minutes, or more memory than there is.
SCENE(touches_little_of_much) {
    const size_t size = (size_t)200 << 30;
    char *reserved = map_anonymous(size, MAP_PRIVATE | MAP_NORESERVE);
    for (size_t offset = 0; offset < size; offset += size / 7 & -8)
        *(void **)(reserved + offset) = block(1008);
    *(void **)(reserved + size - 8) = block(1008);
    void **large = kept[0] = calloc(1, 1 << 30);
    large[1 << 26] = block(2000);
    plant();
}

static uintptr_t volatile words[4];

// Each of the four blocks is held, by a pointer with a tag. The first holds one more.
SCENE(tagged_pointers) {
    words[0] = (uintptr_t)block_holding(1000, block(16)) | (uintptr_t)0xbeef << 48;
    words[1] = (uintptr_t)block(1000) | (uintptr_t)1 << 63 | 3;
    words[2] = ((uintptr_t)block(1000) + 40) | (uintptr_t)1 << 48;
    words[3] = (uintptr_t)block(1000) | (uintptr_t)0x1fff3 << ADDRESS_BITS;
    plant();
}

// Loses a megabyte instead, into which the low bits of a `double` happen to point.
SCENE(doubles_are_no_tagged_pointers) {
    words[0] = ((uintptr_t)block(1 << 20) + 70000) | (uintptr_t)0x3ff0 << 48;
}
