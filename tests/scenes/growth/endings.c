// How a program ends decides what its growth is called, but neither a sleep nor a large free hides it.
//
// $ gcc -g -O1 -fno-builtin -pthread $SOURCE -o app
// $ report-cli gate --fail-on-growth -- ./app sleep
//   status 1
//   has error: global records keeps growing
// $ report-cli gate --fail-on-growth -- ./app large-free
//   status 1
//   has error: global records keeps growing
// $ report-cli gate --fail-on-growth=all -- ./app compute
//   has note: global records was filled, .* and then only used
// $ report-cli gate --fail-on-growth -- ./app drain
//   has note: global records kept growing, by 2,008 bytes with each of 300 steps, and was freed
// $ report-cli gate --fail-on-growth=all -- ./app drain
//   status 1
//   findings 1
// $ report-cli gate --fail-on-growth=all -- ./app drain beside-a-thread
//   status 1
//   has error: global records kept growing
//   has the wait ended with 1
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct record { struct record *next; char bytes[2000]; } *records;
static int ends[2];

static void *wait_for_end(void *unused) {
    printf("the wait ended with %d\n", poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1));
    return unused;
}

int main(int argc, char **argv) {
    pthread_t waiter;
    if (pipe(ends) || (argc > 2 && pthread_create(&waiter, NULL, wait_for_end, NULL))) return 2;
    char *large = memset(malloc(200 << 20), 1, 200 << 20);
    for (int i = 0; i < 300; i++) {
        struct record *record = calloc(1, sizeof *record);
        record->next = records;
        records = record;
    }
    if (!strcmp(argv[1], "sleep"))
        for (int i = 0; i < 300; i++) usleep(1000);
    if (!strcmp(argv[1], "compute"))
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;)
            for (volatile int i = 0; i < 1000000; i++) records->bytes[i % 2000]++;
    if (!strcmp(argv[1], "drain")) {
        for (struct record *record = records, *next; record; record = next) {
            next = record->next;
            free(record);
        }
        records = NULL;
    }
    free(large);
    return argc > 2 && (write(ends[1], "", 1) != 1 || pthread_join(waiter, NULL));
}
