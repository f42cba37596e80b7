// A loop with large temporaries must not fault its heap in again in each round, as it would where
// no small block holds the heap's top. That memory still goes back afterwards.
//
// $ gcc -g -O1 -w -pthread $SOURCE -o app
// $ report-cli gate -- ./app
//   has ^main: steady 1, same in use 1$
//   has ^trimmed 1$
//   has ^worker: steady 1, same in use 1$
//   has ^given back 1$
// $ report-cli gate -- ./app twice
//   status 1
//   has Invalid free
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SIZE = 1 << 20, COUNT = 6, MANY = 300 };

static char *volatile blocks[MANY];

static void fill_and_free(int count) {
    for (int i = 0; i < count; i++) memset(blocks[i] = malloc(SIZE), 1, SIZE);
    for (int i = 0; i < count; i++) free(blocks[i]);
}

static long faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static void *loop(void *name) {
    int in_use = mallinfo().uordblks;
    for (int round = 0; round < 40; round++) fill_and_free(COUNT);
    long before = faults();
    for (int round = 0; round < 20; round++) fill_and_free(COUNT);
    int is_steady = faults() - before < 2 * SIZE / getpagesize();
    printf("%s: steady %d, same in use %d\n", name, is_steady, mallinfo().uordblks == in_use);
    return NULL;
}

static void *worker(void *name) {
    // The thread's arena counts as in use. So does its cache, which glibc 2.43 makes only on demand.
    void *__libc_malloc(size_t), __libc_free(void *);
    __libc_free(__libc_malloc(1));
    fill_and_free(COUNT), fill_and_free(COUNT);
    return loop(name);
}

static long heap_size(char *start) { return (char *)sbrk(0) - start; }

int main(int count, char **words) {
    puts("start");
    char *start = sbrk(0);
    if (count > 1) {
        // One of the rounds ends with the block that is then kept.
        for (int round = 0; round < 40 && heap_size(start) < 3 * SIZE; round++) fill_and_free(COUNT);
        free(blocks[COUNT - 1]);
        return 0;
    }
    loop("main");
    malloc_trim(0);
    printf("trimmed %d\n", heap_size(start) < SIZE);

    pthread_t thread;
    pthread_create(&thread, NULL, worker, "worker");
    pthread_join(thread, NULL);

    for (int round = 0; round < 40; round++) fill_and_free(COUNT);
    fill_and_free(MANY);
    printf("given back %d\n", heap_size(start) < 3 * SIZE);
}
