// Is sent SIGUSR2 by a child of its own while it does what the argument says, and fails if it
// notices.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// On aarch64 a wait on descriptors fails with EINTR after a snapshot, as docs/limits.md says.
#ifdef __aarch64__
#define WAIT_ON_DESCRIPTORS(call) TEMP_FAILURE_RETRY(call)
#else
#define WAIT_ON_DESCRIPTORS(call) (call)
#endif

static volatile sig_atomic_t handled, is_over;
static int done[2];

static void count(int signal) {
    (void)signal;
    handled++;
}

static int has_snapshot(pid_t pid, int number) {
    char name[64];
    snprintf(name, sizeof name, "dump.%d.snapshot-%03d.json", pid, number);
    return access(name, F_OK) == 0;
}

// Asks for snapshots one after another, and then writes to the pipe.
static void start_sender(int first, int last, int also) {
    pid_t parent = getpid();
    if (fork())
        return;
    for (int number = first; number <= last; number++) {
        usleep(first == last ? 30000 : 1000);
        kill(parent, SIGUSR2);
        if (also)
            usleep(100), kill(parent, also);
        while (!has_snapshot(parent, number) && getppid() == parent)
            usleep(1000);
    }
    if (!also)
        assert(write(done[1], "", 1) == 1);
    syscall(SYS_exit_group, 0);
}

static void await_sender(void) {
    char byte;
    assert(read(done[0], &byte, 1) == 1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void wait_in_every_way(void) {
    start_sender(1, 1, 0);
    await_sender();

    start_sender(2, 2, 0);
    assert(WAIT_ON_DESCRIPTORS(poll(&(struct pollfd){done[0], POLLIN, 0}, 1, 100000)) == 1);
    await_sender();

    start_sender(3, 3, 0);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(done[0], &set);
    assert(WAIT_ON_DESCRIPTORS(select(done[0] + 1, &set, NULL, NULL, NULL)) == 1);
    await_sender();

    start_sender(4, 4, 0);
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(epoll, EPOLL_CTL_ADD, done[0], &event);
    assert(WAIT_ON_DESCRIPTORS(epoll_wait(epoll, &event, 1, -1)) == 1);
    await_sender();

    start_sender(5, 5, 0);
    double start = now();
    assert(usleep(200000) == 0 && now() - start >= 0.2);
    await_sender();

    start_sender(6, 6, 0);
    struct timespec left = {0, 200000000};
    assert(nanosleep(&left, &left) == 0);
    await_sender();

    start_sender(7, 7, 0);
    sem_t never;
    sem_init(&never, 0, 0);
    clock_gettime(CLOCK_REALTIME, &left);
    left.tv_sec += (left.tv_nsec + 200000000) / 1000000000;
    left.tv_nsec = (left.tv_nsec + 200000000) % 1000000000;
    assert(sem_timedwait(&never, &left) == -1 && errno == ETIMEDOUT);
    await_sender();

    // A signal that comes during the check must still end the wait.
    signal(SIGUSR1, count);
    start_sender(8, 8, SIGUSR1);
    while (!handled)
        pause();
}

// Every turn is a new stack, and so takes the shim's locks.
__attribute__((noinline)) static void *descend(unsigned path) {
    void *volatile block;
    if (path < 2) {
        block = calloc(1, 100);
    } else if (path & 1) {
        block = descend(path / 2);
        __asm__ volatile("nop");
    } else {
        block = descend(path / 2);
        __asm__ volatile("nop; nop");
    }
    return block;
}

static void *churn(void *is_main) {
    void *volatile held[16] = {0};
    for (unsigned turn = 0; !is_over; turn++) {
        free(held[turn % 16]);
        held[turn % 16] = realloc(descend(turn % 20000), 50 + turn % 100000);
        if (is_main && turn % 2000 == 0) {
            pid_t child = fork();
            if (!child)
                syscall(SYS_exit_group, 0);
            assert(waitpid(child, NULL, 0) == child);
            is_over = poll(&(struct pollfd){done[0], POLLIN, 0}, 1, 0);
        }
    }
    for (int i = 0; i < 16; i++)
        free(held[i]);
    return NULL;
}

static void *keep_asking(void *unused) {
    for (;;) {
        raise(SIGUSR2);
        usleep(200);
    }
    return unused;
}

int main(int argc, char **argv) {
    assert(argc == 2 && pipe(done) == 0);
    struct sigaction action;
    assert(sigaction(SIGUSR2, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    pthread_t threads[2];
    if (!strcmp(argv[1], "wait")) {
        wait_in_every_way();
    } else if (!strcmp(argv[1], "churn")) {
        start_sender(1, 40, 0);
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, churn, NULL);
        churn(argv);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(argv[1], "handle")) {
        signal(SIGUSR2, count);
        raise(SIGUSR2);
        assert(signal(SIGUSR2, SIG_IGN) == count && handled == 1);
        raise(SIGUSR2);
        assert(signal(SIGUSR2, SIG_DFL) == SIG_IGN);
        errno = EDOM;
        raise(SIGUSR2);
        assert(handled == 1 && errno == EDOM);
    } else {
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, keep_asking, NULL);
        while (!has_snapshot(getpid(), 3))
            usleep(1000);
    }
    return 0;
}
