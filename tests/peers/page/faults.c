// Commits the fault that its argument names.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static void *volatile sink;

static void lose(size_t bytes) {
    sink = malloc(bytes);
    sink = NULL;
}

#define TEN(x) x x x x x x x x x x

#define KEEP { static void *volatile kept[48]; kept[step] = malloc(64); }

// Sixty variables, each of which keeps 48 blocks of 64 bytes.
static void grow(void) {
    for (int step = 0; step < 48; step++) {
        TEN(KEEP KEEP KEEP KEEP KEEP KEEP)
        free(sink = malloc(8));
    }
}

static void lose_deep_down(int depth) {
    depth ? lose_deep_down(depth - 1) : lose(8);
}

// Each node has a stack of its own.
static void *plant(int depth) {
    void **node = calloc(2, sizeof *node);
    if (depth > 1) {
        node[0] = plant(depth - 1);
        node[1] = plant(depth - 1);
    }
    return node;
}

static void write_to_null(void) {
    *(volatile int *)sink = 1; // @null
}

int main(int count, char **words) {
    for (int index = 1; index < count; index++) {
        const char *fault = words[index];
        if (!strcmp(fault, "abort")) {
            abort();
        } else if (!strcmp(fault, "null-write")) {
            write_to_null();
        } else if (!strcmp(fault, "double-free")) {
            sink = malloc(32);
            free(sink);
            free(sink);
        } else if (!strcmp(fault, "terminate")) {
            raise(SIGTERM);
        } else if (!strcmp(fault, "grow")) {
            grow();
        } else if (!strcmp(fault, "deep")) {
            lose_deep_down(20);
        } else if (!strcmp(fault, "tree")) {
            plant(8);
        } else {
            lose(atol(fault));
        }
    }
}
