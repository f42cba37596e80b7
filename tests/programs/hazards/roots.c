// What holds a block, and what only seems to. Each scene loses 112 bytes and nothing else.
#include "scene.h"
#include "thread_states.h"

#include <err.h>
#include <link.h>
#include <sys/epoll.h>
#include <threads.h>
#include <ucontext.h>

static uintptr_t hidden;
static void *volatile kept[4];

FRAME void hide(void) { hidden = ~(uintptr_t)block(1008); }

static void *spin_with_vector(void *unused) {
    __asm__ volatile(REVEAL_TO_VECTOR("%1") ARRIVE_AND_SPIN : SPIN_COUNTER : "m"(hidden) : SCRATCH, "memory");
    return unused;
}

SCENE(vector_register) {
    run(hide), run(plant);
    start_thread_at(spin_with_vector);
    await_arrivals(1);
}

// More keys than fit in the control block, so that some values lie in a block of libc's.
FRAME void set_many_keys(void) {
    pthread_key_t key;
    for (int i = 0; i < 40; i++)
        CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, block(48)) == 0);
}

static void *park_with_keys(void *unused) { (void)unused, run(set_many_keys), arrive(), park(); }

SCENE(thread_specific_data) {
    start_thread_at(park_with_keys);
    await_arrivals(1);
    set_many_keys(), plant();
}

static void *park_at_once(void *argument) { (void)argument, scrub(1024), arrive(), park(); }
static void *give_back(void *argument) { return argument; }
static void *make_result(void *size) { return block((size_t)size); }

static pthread_t start_with(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

SCENE(argument_of_live_thread) { start_with(park_at_once, block(1008)), plant(); }
SCENE(argument_of_joined_thread) { pthread_join(start_with(give_back, block(112)), NULL); }
SCENE(result_of_joined_thread) { pthread_join(start_with(make_result, (void *)112), NULL); }
SCENE(result_not_yet_fetched) { start_with(make_result, (void *)1008), await_survivors(1), plant(); }

static __thread void *volatile local;

static void *leave_copies(void *unused) {
    void *volatile copies[512];
    local = block(112);
    for (int i = 0; i < 512; i++)
        copies[i] = local;
    return (void)copies[0], unused;
}

SCENE(finished_thread) { pthread_join(start_thread_at(leave_copies), NULL); }

static void *hold_and_park(void *unused) {
    void *volatile held = block(1008);
    (void)held, (void)unused, arrive(), park();
}

static int hold_and_park_c11(void *unused) { return hold_and_park(unused) != NULL; }

SCENE(c11_thread) {
    thrd_t thread;
    CHECK(thrd_create(&thread, hold_and_park_c11, NULL) == thrd_success);
    await_arrivals(1), plant();
}

// The stack is the middle of a mapping whose ends the program uses for other things.
SCENE(provided_stack) {
    void **area = map_anonymous(3 << 17, MAP_PRIVATE);
    pthread_attr_t attributes;
    pthread_t thread;
    area[0] = block(208);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, (char *)area + (1 << 17), 1 << 17);
    CHECK(pthread_create(&thread, &attributes, hold_and_park, NULL) == 0);
    await_arrivals(1), plant();
}

SCENE(own_break) {
    *(void **)sbrk(PAGE) = block(1008);
    plant();
}

SCENE(shared_mapping) {
    *(void **)map_anonymous(1 << 20, MAP_SHARED) = block(1008);
    plant();
}

SCENE(truncated_file) {
    int file = memfd_create("data", 0);
    CHECK(ftruncate(file, 4 * PAGE) == 0);
    void **area = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    memset(area, 0, 4 * PAGE);
    area[0] = block(1008);
    CHECK(ftruncate(file, PAGE) == 0);
    plant();
}

SCENE(sparse_memory) {
    char *reserved = map_anonymous((size_t)8 << 30, MAP_PRIVATE | MAP_NORESERVE);
    char *untouched = kept[0] = calloc(1, 1 << 30);
    *(void **)(reserved + ((size_t)5 << 30)) = block(1008);
    *(void **)(untouched + (1 << 29)) = block(2000);
    plant();
}

SCENE(usable_slack) {
    void **small = kept[0] = block(1);
    small[malloc_usable_size(small) / sizeof *small - 1] = block(1008);
    kept[0] = realloc(small, 400);
    void **other = kept[1] = block(1);
    other[malloc_usable_size(other) / sizeof *other - 1] = block(2000);
    plant();
}

static ucontext_t suspended, coroutine;

static void exit_from_coroutine(void) { exit(0); }

FRAME void suspend_holding(void) {
    void *volatile held = block(1008);
    swapcontext(&suspended, &coroutine);
    free(held);
}

// The suspended frames lie below the stack pointer of the coroutine that exits.
SCENE(coroutine_inside_stack) {
    char stack[1 << 16] = {0};
    run(plant);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&coroutine, exit_from_coroutine, 0);
    suspend_holding();
}

static void *keep_allocating(void *unused) {
    void **volatile holder = block_holding(48, block(1008));
    arrive();
    for (size_t step = 0;; step++) {
        holder = realloc(holder, 48 + step % 97 * (step % 5 ? 8 : 4000));
        free(opaque(malloc(step % 3000)));
    }
    return unused;
}

SCENE(threads_still_allocating) {
    for (int i = 0; i < 3; i++)
        start_thread_at(keep_allocating);
    await_arrivals(3);
    usleep(getpid() % 40 * 1000), plant();
}

static void *must_not_wake(void *use_epoll) {
    struct epoll_event event;
    int poller = epoll_create1(0);
    arrive();
    use_epoll ? epoll_wait(poller, &event, 1, -1) : (int)sleep(1000);
    CHECK(!"the thread is never interrupted");
    return NULL;
}

static ssize_t write_slowly(void *cookie, const char *bytes, size_t size) {
    return (void)cookie, (void)bytes, usleep(50000), size;
}

// The stream is flushed after the check, which gives a woken thread time to show.
SCENE(sleepers_stay_asleep) {
    start_with(must_not_wake, NULL), start_with(must_not_wake, "");
    await_arrivals(2), await_sleepers(2);
    fputc('x', fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly}));
    plant();
}

static void *spin_deaf(void *unused) {
    uint64_t all = UINT64_MAX;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    for (arrive();;)
        opaque(unused);
    return NULL;
}

SCENE(deaf_running_thread) { start_thread_at(spin_deaf), await_arrivals(1), plant(); }

// One call site for every block, so that all but the first take the hot path.
FRAME void *from_one_site(size_t size) { return opaque(malloc(size)); }

SCENE(dangling_pointer) {
    for (int round = 0; round < 100; round++) {
        kept[0] = from_one_site(112);
        if (round < 99)
            free(kept[1] = kept[0]);
        kept[0] = NULL;
    }
}

SCENE(stale_in_recycled_block) {
    void *target = block(112);
    for (int round = 0; round < 2; round++)
        for (size_t size = 8; size < 80000; size += size < 1200 ? 8 : size / 4)
            for (int copy = 0; copy < 8; copy++) {
                void **words = from_one_site(size);
                if (round == 1) {
                    words[0] = kept[0], kept[0] = words;
                    continue;
                }
                for (size_t i = 0; i < size / sizeof *words; i++)
                    words[i] = target;
                free(opaque(words));
            }
}

SCENE(stale_in_large_recycled_block) {
    mallopt(M_MMAP_THRESHOLD, 16 << 20), mallopt(M_TRIM_THRESHOLD, 64 << 20);
    void *target = block(112), **words = block(4 << 20);
    words[1000] = words[300000] = target;
    free(opaque(words));
    kept[0] = malloc(4 << 20);
}

// Loses a megabyte instead.
SCENE(dangling_pointer_to_mapping) {
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    free(kept[0] = block(1 << 20));
    lose(1 << 20);
}

// The arena remembers the rest of a chunk that it split, even after a larger block has covered it.
// Run this with no quarantine. It loses 20,000 bytes instead.
SCENE(stale_in_main_arena) {
    void *cached[7];
    for (int i = 0; i < 7; i++)
        cached[i] = block(400);
    void *large = block(20000);
    kept[0] = block(5000);
    free(large);
    void *part = block(400);
    // With the thread's cache full, the part joins the rest again.
    for (int i = 0; i < 7; i++)
        free(cached[i]);
    free(part);
    lose(20000);
}

static int plant_before_data(struct dl_phdr_info *module, size_t size, void *unused) {
    const ElfW(Phdr) *data = module->dlpi_phdr;
    while (data->p_type != PT_LOAD || !(data->p_flags & PF_W))
        data++;
    uintptr_t start = (module->dlpi_addr + data->p_vaddr) & -sizeof(void *);
    CHECK(start % PAGE != 0 && mprotect((void *)(start & -PAGE), PAGE, PROT_READ | PROT_WRITE) == 0);
    ((void **)start)[-1] = block(112);
    return (void)size, (void)unused, 1;
}

// The page in which a module's data starts also has the end of its unwind tables. This stands for
// two of their ints that together equal an address.
SCENE(constant_before_data) { dl_iterate_phdr(plant_before_data, NULL); }

// Leaves `count` pointers to byte `offset` of a lost block in the dead stack.
FRAME void litter_with(size_t count, size_t offset) {
    char *volatile copies[count];
    char *lost = block(112);
    for (size_t i = 0; i < count; i++)
        copies[i] = lost + offset;
    (void)copies[0];
}

INLINE void litter(void) { litter_with(1024, 0); }

static int litter_c11(void *unused) { return litter(), unused != NULL; }
static void litter_for_timer(union sigval unused) { (void)unused, litter(), arrive(); }

SCENE(finished_c11_thread) {
    thrd_t thread;
    CHECK(thrd_create(&thread, litter_c11, NULL) == thrd_success);
    thrd_join(thread, NULL);
}

SCENE(finished_timer_thread) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = litter_for_timer};
    static timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    // libc keeps one thread that waits for timers.
    await_arrivals(1), await_survivors(2);
}

// libc's frames come to lie over the litter, and leave gaps.
INLINE void litter_and_clear_registers(void) { litter(), scrub_registers(); }

static void *litter_and_sleep(void *unused) {
    register void *held __asm__(KEPT_1) = block(1008);
    __asm__ volatile("" : "+r"(held));
    litter_and_clear_registers(), arrive(), sleep(1000);
    __asm__ volatile("" : : "r"(held));
    return unused;
}

SCENE(litter_under_sleep) { start_thread_at(litter_and_sleep), await_arrivals(1), await_sleepers(1); }
SCENE(litter_under_abort) { litter_and_clear_registers(), abort(); }
SCENE(litter_under_errx) { litter_and_clear_registers(), errx(1, "the end"); }

static void exit_0(int number) { (void)number, exit(0); }

// The litter is less than the kernel's frame for a signal, so the handler's own lies clear of it.
SCENE(litter_under_handler) {
    register void *held __asm__(KEPT_1) = block(1008);
    __asm__ volatile("" : "+r"(held));
    signal(SIGALRM, exit_0), ualarm(0, 0);
    litter_with(128, 0), scrub_registers(), ualarm(50000, 0), sleep(1000);
    __asm__ volatile("" : : "r"(held));
}

// Takes the arena's lock, and then waits for that of stderr.
static void *hold_arena(void *unused) { return arrive(), malloc_stats(), unused; }

static void *litter_and_wait_in_malloc(void *unused) {
    register void *held __asm__(KEPT_1) = block(1008);
    __asm__ volatile("" : "+r"(held));
    litter_with(1024, 33), scrub_registers(), arrive();
    while (arrivals < 3)
        __asm__ volatile(RELAX ::: "memory");
    void *never = malloc(100000);
    __asm__ volatile("" : : "r"(held), "r"(never));
    return unused;
}

SCENE(litter_under_malloc) {
    mallopt(M_ARENA_MAX, 1), flockfile(stderr);
    start_thread_at(litter_and_wait_in_malloc), await_arrivals(1);
    start_thread_at(hold_arena), await_arrivals(2), await_sleepers(1);
    arrive(), await_sleepers(2), _exit(0);
}

FRAME void *last_word_of_new_block(void) { return (char *)block(24) + 16; }

static void *sleep_with_last_word(void *unused) {
    register void *held __asm__(KEPT_1) = last_word_of_new_block();
    __asm__ volatile("" : "+r"(held));
    scrub(4096), scrub_registers(), arrive(), sleep(1000);
    __asm__ volatile("" : : "r"(held));
    return unused;
}

// As a small exception's address does, the pointer looks like one of glibc's to the next chunk.
SCENE(last_word_in_register) {
    start_thread_at(sleep_with_last_word), await_arrivals(1), await_sleepers(1);
}

static void *litter_and_spin(void *unused) {
    scrub_registers(), litter();
    __asm__ volatile(CLEAR_ARGUMENTS ARRIVE_AND_SPIN : SPIN_COUNTER : : SCRATCH);
    return unused;
}

SCENE(litter_in_red_zone) { start_thread_at(litter_and_spin), await_arrivals(1); }

// As an OpenMP worker waits for more work.
FRAME void spin_without_frame(void) { __asm__ volatile(ARRIVE_AND_SPIN : SPIN_COUNTER : : SCRATCH); }

static void *litter_and_call_leaf(void *unused) {
    return litter_and_clear_registers(), spin_without_frame(), unused;
}

SCENE(litter_under_leaf) { start_thread_at(litter_and_call_leaf), await_arrivals(1); }

FRAME void spin_in_leaf(void) {
    __asm__ volatile(REVEAL_TO_LEAFS_PLACE("%1") ARRIVE_AND_SPIN : SPIN_COUNTER : "m"(hidden) : SCRATCH);
}

static void *call_leaf(void *unused) { return spin_in_leaf(), unused; }

SCENE(red_zone_of_leaf) {
    run(hide), run(plant);
    start_thread_at(call_leaf), await_arrivals(1);
}

SCENE(stale_after_shrinking) {
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    void **words = block(400000);
    words[40000] = block(112);
    kept[0] = realloc(opaque(realloc(opaque(words), 319000)), 400000);
}

// A part that points back to its owner, as a node of a `std::list` does, and lies below it.
SCENE(cycle_in_recycled_memory) {
    for (int i = 0; i < 8; i++)
        free(block(16));
    kept[0] = block(112), *(void **)kept[0] = block_holding(16, kept[0]), kept[0] = NULL;
}
