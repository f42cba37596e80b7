// Exits with BLOCKS live 48-byte blocks, linked in an order that has nothing to do with their
// addresses. It prints the monotonic clock and its resident KiB last, so that what follows is the
// cost of exiting. Usage: random_tree BLOCKS
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

struct node {
    struct node *child[2];
    uint64_t payload[4];
};

struct node *root;

// Visits every index below a count once, unless the count is a multiple of this prime.
static size_t shuffled(size_t index, size_t count) { return index * 2654435761u % count; }

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    size_t count = strtoul(argv[1], NULL, 10);
    struct node **nodes = malloc(count * sizeof *nodes);
    for (size_t i = 0; i < count; i++) nodes[i] = calloc(1, sizeof **nodes);
    for (size_t i = 1; i < count; i++)
        nodes[shuffled((i - 1) / 2, count)]->child[i % 2] = nodes[shuffled(i, count)];
    root = nodes[0];

    // The array stays, emptied, so that the peak so far is what is resident now.
    for (size_t i = 0; i < count; i++) ((struct node *volatile *)nodes)[i] = NULL;
    struct rusage usage;
    struct timespec now;
    getrusage(RUSAGE_SELF, &usage);
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld.%09ld %ld\n", now.tv_sec, now.tv_nsec, usage.ru_maxrss);
    return 0;
}
