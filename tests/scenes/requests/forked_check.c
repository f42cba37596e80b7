// A forked child keeps the announced blocks and makes its own checks, while a thread of its parent's
// makes others.
//
// $ gcc -g -O1 -I$LIB -pthread $SOURCE -o app
// $ report-cli valgrind -q ./app
//   times 3
//   has ^(child 1300\n){5}parent 300\n
//   lacks INCOMPLETE|warning
#include "requests.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static

static _Alignas(16) char slab[2048];

APART void lose(size_t offset, size_t size) { VALGRIND_MALLOCLIKE_BLOCK(slab + offset, size, 0, 0); }

APART unsigned long unfreed(void) {
    unsigned long lost = 0, possible = 0, reachable = 0, suppressed = 0;
    VALGRIND_DO_QUICK_LEAK_CHECK;
    VALGRIND_COUNT_LEAKS(lost, possible, reachable, suppressed);
    return lost + possible + reachable;
}

static void *check_often(void *result) {
    for (int round = 0; round < 10; round++) unfreed();
    return result;
}

int main(void) {
    pthread_t thread;
    lose(16, 300);
    pthread_create(&thread, NULL, check_often, NULL);
    for (int round = 0; round < 5; round++) {
        if (fork() == 0) {
            lose(512, 1000);
            dprintf(1, "child %lu\n", unfreed());
            _exit(0);
        }
        wait(NULL);
    }
    pthread_join(thread, NULL);
    dprintf(1, "parent %lu\n", unfreed());
}
