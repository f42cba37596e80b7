// What a program may expect of an allocator. Each scene passes natively too.
#include "scene.h"
#include <sys/resource.h>
#include <sys/stat.h>

enum { COUNT = 200000, SIZE = 500, MEGABYTE = 1 << 20 };

static void *blocks[COUNT];

static size_t resident(void) {
    size_t total, pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%zu %zu", &total, &pages) == 2 && fclose(file) == 0);
    return pages * PAGE;
}

static void *fill(void *unused) {
    for (int i = 0; i < COUNT; i++)
        blocks[i] = memset(block(SIZE), 1, SIZE);
    return unused;
}

static void *drain(void *unused) {
    for (int i = 0; i < COUNT; i++)
        free(blocks[i]), blocks[i] = NULL;
    return unused;
}

SCENE(statistics) {
    free(block(1));
    struct mallinfo before = mallinfo();
    fill(NULL);
    struct mallinfo full = mallinfo();
    drain(NULL);
    struct mallinfo after = mallinfo();
    CHECK(abs(full.uordblks - before.uordblks - COUNT * (SIZE + 12)) < 10000);
    CHECK(full.arena >= full.uordblks && abs(after.uordblks - before.uordblks) < 10000);
    plant();
}

SCENE(trimmed) {
    size_t before = resident();
    fill(NULL);
    CHECK(resident() > before + 90 * MEGABYTE);
    drain(NULL);
    malloc_trim(0);
    CHECK(resident() < before + 25 * MEGABYTE);
    plant();
}

// Each round's threads end, and its blocks are freed by a thread that did not allocate them.
SCENE(handed_over) {
    size_t before = resident();
    for (int round = 0; round < 6; round++) {
        pthread_join(start_thread_at(fill), NULL);
        pthread_join(start_thread_at(drain), NULL);
    }
    CHECK(resident() < before + 250 * MEGABYTE);
    plant();
}

// The limit is set after the heap has started.
SCENE(runs_out_of_addresses) {
    plant();
    struct rlimit limit, small;
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
    small = limit, small.rlim_cur = 400 * MEGABYTE;
    CHECK(setrlimit(RLIMIT_AS, &small) == 0);
    int count = 0;
    while (count < COUNT && (blocks[count] = malloc(8000)))
        count++;
    CHECK(count < COUNT && errno == ENOMEM && count > 250 * MEGABYTE / 8000);
    drain(NULL);
    free(block(100 * MEGABYTE));
    fill(NULL), drain(NULL);
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

SCENE(locked) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    limit.rlim_cur = limit.rlim_max < 8 * MEGABYTE ? limit.rlim_max : 8 * MEGABYTE;
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && chmod(".", 0777) == 0);
    // Root has no limit.
    CHECK(getuid() != 0 || seteuid(65534) == 0);
    free(block(1));
    printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
    for (int i = 0; i < 100000; i++)
        free(block(100 + i % 8000));
    plant();
    CHECK(munlockall() == 0 && seteuid(getuid()) == 0);
}

// Each round leaves a dangling pointer, which must not come to point at a later round's lost block.
SCENE(repeated_leak) {
    for (int i = 0; i < 10000; i++) {
        free(blocks[i] = block(112));
        if (i % 10 == 0)
            plant();
    }
}
