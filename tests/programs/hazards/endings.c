// Every way to end. Each scene loses 112 bytes and holds 1008 on the stack until the end.
#include "scene.h"

#include <err.h>
#include <sys/time.h>

INLINE void end_by(void (*ending)(void)) {
    run(plant);
    void *volatile held = block(1008);
    scrub(32 * 1024);
    ending();
    free(held);
}

#define ENDING(name)                                 \
    FRAME void name##_ending(void);                  \
    SCENE(name) { end_by(name##_ending); }           \
    FRAME void name##_ending(void)

static void handle(int number, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    CHECK(sigaction(number, &action, NULL) == 0);
}

static void *exit_7(void *unused) { (void)unused, exit(7); }
static void exit_8(int number) { (void)number, exit(8); }
static void exit_9_at_once(int number) { (void)number, _exit(9); }
static void say(int number) { dprintf(1, "handled %d\n", number); }
static void say_and_raise(int number) { say(number), raise(number); }
static void restore_and_raise(int number) { signal(number, SIG_DFL), say_and_raise(number); }

ENDING(exit_from_thread) { start_thread_at(exit_7), park(); }
ENDING(exit_from_handler) { handle(SIGUSR1, exit_8, 0), raise(SIGUSR1); }
ENDING(exit_inside_libc) { errx(3, "gives up"); }
ENDING(c_exit) { _Exit(4); }
ENDING(quickly) { quick_exit(5); }

static void *race_to_exit(void *unused) {
    arrive();
    while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) < 2)
        continue;
    return exit_7(unused);
}

ENDING(exit_from_two_threads) { start_thread_at(race_to_exit), race_to_exit(NULL); }

static pthread_barrier_t start_line;

static void *exit_with_the_others(void *unused) {
    return pthread_barrier_wait(&start_line), exit_7(unused);
}

ENDING(exit_from_many_threads) {
    pthread_barrier_init(&start_line, NULL, 40);
    for (int i = 0; i < 40; i++)
        start_thread_at(exit_with_the_others);
    park();
}

// The child runs the handlers, which are its parent's too, and flushes the streams.
ENDING(exit_after_vfork_child_exits) {
    printf("once");
    pid_t child = vfork();
    if (child == 0)
        exit(1);
    await_child(child, 1), dprintf(1, " and then"), exit(6);
}

ENDING(exit_on_own_signal_stack) {
    stack_t stack = {.ss_sp = map_anonymous(1 << 16, MAP_PRIVATE), .ss_size = 1 << 16};
    CHECK(sigaltstack(&stack, NULL) == 0);
    handle(SIGUSR1, exit_9_at_once, SA_ONSTACK), raise(SIGUSR1);
}

ENDING(exit_on_unset_signal_stack) { handle(SIGUSR1, exit_9_at_once, SA_ONSTACK), raise(SIGUSR1); }

ENDING(aborts) { abort(); }
ENDING(aborts_after_handler) { handle(SIGABRT, say, 0), abort(); }
ENDING(faults) { *(volatile int *)opaque(NULL) = 0; }
ENDING(traps) { __asm__ volatile(TRAP); }
ENDING(realtime_signal) { raise(SIGRTMIN + 3); }
ENDING(one_shot_handler) { handle(SIGTERM, say_and_raise, SA_RESETHAND), raise(SIGTERM); }
ENDING(restored_default) { handle(SIGINT, restore_and_raise, 0), raise(SIGINT); }

ENDING(broken_pipe) {
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1) < 0);
}

ENDING(signal_during_sigsuspend) {
    sigset_t all, none;
    sigfillset(&all), sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &all, NULL);
    raise(SIGHUP);
    sigsuspend(&none);
}

FRAME int descend(volatile char *outer) {
    volatile char frame[512];
    frame[0] = *outer;
    return (opaque_size(1) ? descend(frame) : 0) + frame[0];
}

static void *overflow(void *unused) { return (char *)unused + descend(""); }

ENDING(stack_overflow) { overflow(NULL); }
ENDING(stack_overflow_in_thread) { start_thread_at(overflow), park(); }

static void *volatile resized;

// The signal lands anywhere: in the unwinder, in the allocator or with a block in mid-move.
ENDING(timer_while_allocating) {
    struct itimerval once = {.it_value = {.tv_usec = 1000 + getpid() % 30000}};
    CHECK(setitimer(ITIMER_REAL, &once, NULL) == 0);
    for (size_t step = 0;; step++) {
        resized = realloc(resized, 16 + step % 64 * 48);
        free(opaque(malloc(step % 2000)));
    }
}

static void *fork_when_told(void *unused) {
    await_arrivals(1);
    pid_t child = fork();
    if (child == 0)
        syscall(SYS_exit_group, 0);
    return await_child(child, 0), unused;
}

static ssize_t raise_once_forking(void *number, const char *bytes, size_t size) {
    if (!arrivals)
        arrive(), usleep(50000), raise((intptr_t)number);
    return (void)bytes, size;
}

// malloc_stats writes to stderr while it holds the arena's lock, for which the fork then waits.
static void raise_inside_malloc_during_fork(intptr_t number) {
    FILE *real = stderr;
    pthread_t forker = start_thread_at(fork_when_told);
    stderr = fopencookie((void *)number, "w", (cookie_io_functions_t){.write = raise_once_forking});
    setbuf(stderr, NULL), malloc_stats();
    pthread_join(forker, NULL), fclose(stderr), stderr = real;
}

ENDING(killed_during_fork) { raise_inside_malloc_during_fork(SIGTERM); }

ENDING(exit_from_handler_during_fork) {
    handle(SIGTERM, exit_9_at_once, 0), raise_inside_malloc_during_fork(SIGTERM);
}

ENDING(snapshot_during_fork) { signal(SIGUSR2, SIG_IGN), raise_inside_malloc_during_fork(SIGUSR2); }

// Not an ending: the program must see the actions and the stack that it set, and no others.
SCENE(looks_at_actions) {
    struct sigaction seen;
    stack_t stack;
    handle(SIGUSR1, say, SA_RESETHAND), handle(SIGUSR2, say, SA_RESETHAND), raise(SIGUSR2);
    handle(SIGABRT, say, SA_RESTART), raise(SIGABRT);
    CHECK(signal(SIGTERM, SIG_IGN) == SIG_DFL && signal(SIGTERM, SIG_DFL) == SIG_IGN);
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &seen) == 0)
            printf("%d: %d %d %x\n", number, seen.sa_handler == SIG_DFL, seen.sa_handler == say, seen.sa_flags);
    CHECK(sigaltstack(NULL, &stack) == 0);
    printf("%p %zu %d\n", stack.ss_sp, stack.ss_size, stack.ss_flags);
    plant();
}
