// Usage: stress SEED. Mixes threads, fork, dlopen and signals while it loses a known total.
//
// Prints "child PID" for each forked child, then "lost BYTES BLOCKS BYTES BLOCKS", definitely and
// indirectly. Only calloc makes the blocks that are lost. With -DPLUGIN this is libstress.so.
#include "case.h"
#include <sys/time.h>

#ifdef PLUGIN

static __thread void *volatile latest;
static void *held;

__attribute__((constructor)) static void take(void) { held = block(200); }
__attribute__((destructor)) static void give_back(void) { free(held); }

FRAME void call_back(void (*function)(void)) {
    latest = block(40);
    function();
    free(latest);
    latest = NULL;
}

#else

enum { SLOTS = 256, CHILD_BYTES = 70001, MOST_WORKERS = 6 };

static void *slots[SLOTS];
static unsigned long lost[4];
static __thread uint64_t random_state;

static uint64_t below(uint64_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % limit;
}

FRAME void *counted(unsigned long total[2]) {
    size_t size = 8 + below(600);
    __atomic_add_fetch(&total[0], size, __ATOMIC_RELAXED);
    __atomic_add_fetch(&total[1], 1, __ATOMIC_RELAXED);
    return opaque(calloc(1, size));
}

FRAME void plant(void) {
    void *volatile *head = counted(&lost[0]);
    if (below(2))
        *head = counted(&lost[2]);
}

// Blocks pass through the slots, so they are mostly freed by another thread than their maker.
FRAME void churn(int depth) {
    if (depth > 0) {
        churn(depth - 1);
        NO_TAIL_CALL();
        return;
    }
    void **slot = &slots[below(SLOTS)];
    void *old = __atomic_exchange_n(slot, NULL, __ATOMIC_ACQ_REL), *fresh;
    size_t size = below(200) ? 1 + below(700) : 150000 + below(100000);
    switch (below(4)) {
    case 0:
        fresh = realloc(old, size);
        break;
    case 1:
        free(old);
        CHECK(posix_memalign(&fresh, 16 << below(6), size) == 0);
        break;
    default:
        free(old);
        fresh = malloc(size);
    }
    CHECK(fresh != NULL);
    free(__atomic_exchange_n(slot, fresh, __ATOMIC_ACQ_REL));
}

// Only raise() sends this signal, so it never interrupts malloc.
static void plant_in_handler(int signal) { plant(); }

static void count_tick(int signal) { arrive(); }

static void use_plugin(void) {
    void *plugin = open_plugin("libstress.so", RTLD_LOCAL);
    ((void (*)(void (*)(void)))plugin_symbol(plugin, "call_back"))(plant);
    CHECK(dlclose(plugin) == 0);
}

static void fork_child(void) {
    pid_t child = fork();
    if (child == 0) {
        for (int i = 0; i < 50; i++)
            churn(2);
        opaque(calloc(1, CHILD_BYTES));
        // Another thread may have been inside dlclose, so running destructors is not safe.
        _exit(0);
    }
    await_child(child, 0);
    dprintf(1, "child %d\n", child);
}

static pthread_t start(void *(*body)(void *), size_t stack_size) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    CHECK(pthread_create(&thread, &attributes, body, (void *)below(1 << 30)) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void *plant_once(void *seed) {
    random_state = (uintptr_t)seed;
    run(plant);
    return NULL;
}

static void mix(void) {
    for (int steps = 500 + below(2000); steps > 0; steps--) {
        uint64_t choice = below(2000);
        if (choice < 1)
            fork_child();
        else if (choice < 10)
            use_plugin();
        else if (choice < 16)
            pthread_join(start(plant_once, 256 << 10), NULL);
        else if (choice < 30)
            raise(SIGUSR1);
        else if (choice < 70)
            plant();
        else
            churn(below(12));
    }
}

static void *work(void *seed) {
    random_state = (uintptr_t)seed;
    stack_t alternate = {map_anonymous(128 << 10, MAP_PRIVATE), 0, 128 << 10};
    stack_t none = {.ss_flags = SS_DISABLE};
    CHECK(sigaltstack(below(2) ? &alternate : &none, NULL) == 0);
    run(mix);
    CHECK(sigaltstack(&none, NULL) == 0 && munmap(alternate.ss_sp, alternate.ss_size) == 0);
    return NULL;
}

static void *churn_forever(void *seed) {
    random_state = (uintptr_t)seed;
    sigset_t all;
    sigfillset(&all);
    if (below(3) == 0)
        pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;)
        churn(below(12));
}

static void *call_exit(void *unused) { exit(0); }

static void handle(int signal, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | flags};
    CHECK(sigaction(signal, &action, NULL) == 0);
}

static void run_workers(void) {
    pthread_t workers[MOST_WORKERS];
    int count = 2 + below(MOST_WORKERS - 1);
    for (int i = 0; i < count; i++)
        workers[i] = start(work, 256 << 10);
    for (int i = 0; i < count; i++)
        pthread_join(workers[i], NULL);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    unsigned long seed = random_state = strtoul(argv[1], NULL, 10);
    handle(SIGUSR1, plant_in_handler, SA_ONSTACK);
    handle(SIGALRM, count_tick, 0);
    struct itimerval ticks = {{0, 1000}, {0, 1000}};
    CHECK(setitimer(ITIMER_REAL, &ticks, NULL) == 0);
    run(run_workers);
    dprintf(1, "lost %lu %lu %lu %lu\n", lost[0], lost[1], lost[2], lost[3]);

    // These still allocate during the check. They start after the last loss, on stacks too large
    // to be a worker's old one, so no stale word of theirs can point to a lost block.
    for (int count = below(4); count > 0; count--)
        start(churn_forever, 2 << 20);
    usleep(below(1000));
    switch (seed % 4) {
    case 0:
        return 0;
    case 1:
        _exit(0);
    case 2:
        start(call_exit, 2 << 20);
        park();
    default:
        kill(getpid(), SIGTERM);
        park();
    }
}

#endif
