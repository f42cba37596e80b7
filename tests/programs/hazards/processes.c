// Families of processes. The first loses 112 bytes, and each child that is waited for 176.
#include "scene.h"

FRAME void child_plants(void) { lose(176); }

static void fork_and_wait(pid_t (*how)(void)) {
    pid_t child = how();
    if (child == 0)
        run(child_plants), exit(0);
    await_child(child, 0);
}

static pid_t raw_fork(void) { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

SCENE(as_child) { child_plants(); }
SCENE(forks) { fork_and_wait(fork), plant(); }
SCENE(forks_by_system_call) { fork_and_wait(raw_fork), plant(); }
SCENE(forks_after_losing) { run(plant), fork_and_wait(fork); }

static void *hold_in_register(void *unused) {
    register void *held __asm__(KEPT_2) = block(1008);
    scrub(4096), arrive();
    for (;;)
        __asm__ volatile(RELAX : "+r"(held));
    return unused;
}

SCENE(forks_beside_thread) {
    start_thread_at(hold_in_register), await_arrivals(1);
    fork_and_wait(fork), plant();
}

SCENE(runs_shell) { CHECK(system("exec ./processes as_child") == 0), plant(); }

SCENE(becomes_daemon) {
    run(plant);
    CHECK(daemon(0, 1) == 0);
    run(child_plants);
}

SCENE(waits_for_file) {
    puts("ready"), fflush(stdout);
    while (access("go", F_OK) != 0)
        usleep(1000);
}

static ssize_t allocate_during_fork(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes, arrive(), usleep(100000);
    free(block(24));
    return size;
}

static void *flush_all(void *unused) { return fflush(NULL), unused; }

// fork waits for libc's list of streams, whose holder allocates from a new stack.
SCENE(forks_beside_flush) {
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = allocate_during_fork});
    fputc('x', stream);
    pthread_t thread = start_thread_at(flush_all);
    await_arrivals(1), fork_and_wait(fork);
    pthread_join(thread, NULL), fclose(stream), plant();
}

static ssize_t fork_during_flush(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes;
    pid_t child = fork();
    if (child == 0)
        run(child_plants), _exit(0);
    return await_child(child, 0), size;
}

// The stream is flushed after every destructor, and after the check.
SCENE(forks_at_very_end) {
    fputc('x', fopencookie(NULL, "w", (cookie_io_functions_t){.write = fork_during_flush}));
    plant();
}
