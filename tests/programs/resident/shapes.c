// Gives the resident set a shape, raises SIGURG, which is ignored unless it asks for a snapshot,
// and prints the kernel's figures: the resident bytes before and after, and how many malloc_trim then gave back.
#include "../hazards/scene.h"
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { MIB = 1 << 20, NODES = 24000, THREADS = 6 };

static void *volatile sink;

// Where every mapping gets huge pages, one touched byte would make 2 MiB resident.
__attribute__((constructor)) static void use_small_pages(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

// It must not use the heap, whose shape would change.
static long resident(void) {
    static char text[1 << 18];
    int file = open("/proc/self/smaps", O_RDONLY);
    long length = 0, total = 0;
    for (long more; (more = read(file, text + length, sizeof text - 1 - length)) > 0;)
        length += more;
    close(file);
    text[length] = 0;
    for (char *line = text; (line = strstr(line, "\nRss:")); line++)
        total += atol(line + 5) * 1024;
    return total;
}

static void measure(void) {
    resident();
    long first = resident();
    raise(SIGURG);
    long before = resident();
    malloc_trim(0);
    long after = resident();
    printf("%ld %ld %ld\n", first, before, before - after);
}

FRAME void keep_record(void) {
    void **record = calloc(1, 56);
    *record = sink, sink = record;
}

// Frees all the nodes, which had a record after each `every`.
static void fragment(size_t size, int count, int every) {
    void **first = NULL, **last = NULL;
    for (int i = 1; i <= count; i++) {
        void **node = memset(malloc(size), 1, size);
        *node = NULL;
        *(last ? (void ***)last : &first) = node, last = node;
        if (every && i % every == 0)
            keep_record();
    }
    for (void **next; first; first = next)
        next = *first, free(first);
}

SCENE(nothing) { measure(); }
SCENE(pinned) { fragment(500, NODES, 100), measure(); }
SCENE(pinned_in_every_page) { fragment(500, NODES, 4), measure(); }
SCENE(pinned_at_the_top) { fragment(500, NODES, NODES), measure(); }
SCENE(in_fast_bins) { fragment(100, 4 * NODES, 1000), measure(); }
SCENE(all_freed) { fragment(500, NODES, 0), measure(); }
SCENE(trimmed_already) { fragment(500, NODES, 100), malloc_trim(0), measure(); }

static void block_the_break(void) {
    char *end = (char *)((uintptr_t)sbrk(0) + getpagesize() - 1 & -getpagesize());
    CHECK(mmap(end, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == end);
}

SCENE(without_a_break) { block_the_break(), fragment(500, NODES, 100), measure(); }
// No live block shows where these heaps are.
SCENE(all_freed_without_a_break) { block_the_break(), fragment(500, NODES, 0), measure(); }

static pthread_barrier_t turn;
static pthread_mutex_t records = PTHREAD_MUTEX_INITIALIZER;

// One thread fills more than one heap of its arena, and two leave theirs without a record.
static void *work(void *argument) {
    long number = (long)argument;
    pthread_mutex_lock(&records);
    if (number == 0)
        fragment(20000, 3600, 10);
    else
        fragment(number % 2 ? 100 : 500, NODES / 2, number < 4 ? 200 : 0);
    pthread_mutex_unlock(&records);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    return NULL;
}

SCENE(in_many_arenas) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&turn, NULL, THREADS + 1);
    for (long i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    pthread_barrier_wait(&turn);
    measure();
    pthread_barrier_wait(&turn);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *use_stack(void *unused) {
    char frame[3 * MIB];
    sink = memset(frame, 1, sizeof frame);
    measure();
    return unused;
}

// 12 MiB of a block, 6 of mappings, 3 of a stack and 9 of static data, each half of what is there.
SCENE(a_little_of_each) {
    static char data[18 * MIB];
    static void *volatile kept;
    pthread_t thread;
    kept = memset(malloc(24 * MIB), 1, 12 * MIB);
    for (int i = 0; i < 2; i++) {
        int flags = MAP_ANONYMOUS | (i ? MAP_SHARED : MAP_PRIVATE);
        sink = memset(mmap(NULL, 6 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0), 1, 3 * MIB);
    }
    sink = memset(data, 1, 9 * MIB);
    CHECK(pthread_create(&thread, NULL, use_stack, NULL) == 0 && pthread_join(thread, NULL) == 0);
}
