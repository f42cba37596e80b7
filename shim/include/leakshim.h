/* leakshim's API, for C89 and C++98 onwards. docs/api.md has the rules.
 *
 * There is nothing to link. Unless the program runs under leakshim, every call does nothing: a
 * status is LEAKSHIM_ABSENT, figures are zero, and the allocators are malloc and realloc. Define
 * LEAKSHIM_DISABLE to have that always. Names that end in an underscore are private.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef LEAKSHIM_H
#define LEAKSHIM_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. A negative one says that nothing is known. */
enum {
    LEAKSHIM_OK = 0,
    LEAKSHIM_FOUND = 1,   /* A leak, or a damaged guard. */
    LEAKSHIM_ABSENT = -1, /* There is no shim, or it is too old to have the function. */
    LEAKSHIM_UNABLE = -2, /* It could not be done, or not completely. */
    LEAKSHIM_UNKNOWN = -3 /* There is no such block, space, visitor, scope or pool. */
};

/* Spaces. Handles are counted as blocks of no bytes. */
enum { LEAKSHIM_HOST = 0, LEAKSHIM_DEVICE = 1, LEAKSHIM_PINNED = 2, LEAKSHIM_HANDLES = 3 };

typedef struct leakshim_amount {
    size_t bytes, blocks;
} leakshim_amount;

typedef struct leakshim_verdicts {
    leakshim_amount definite, indirect, possible, reachable;
} leakshim_verdicts;

typedef struct leakshim_totals {
    leakshim_verdicts host, device, pinned, handles;
} leakshim_totals;

typedef struct leakshim_usage {
    size_t live, peak, soft_max;
} leakshim_usage;

enum { LEAKSHIM_ALLOCATED = 1, LEAKSHIM_FREED = 2 };

typedef struct leakshim_event {
    int kind, space;
    const void *address;
    size_t size;
} leakshim_event;

enum { LEAKSHIM_ABOVE_SOFT_MAX = 1, LEAKSHIM_ALLOCATION_FAILED = 2 };

typedef struct leakshim_pressure {
    int reason, space;
    size_t wanted; /* The size that was refused or is about to be added, if it is known. */
    size_t live, soft_max;
} leakshim_pressure;

/* Later releases may add kinds. */
enum {
    LEAKSHIM_OUT_OF_MEMORY = 1,
    LEAKSHIM_NEGATIVE_SIZE = 2,
    LEAKSHIM_MISMATCHED_FREE = 3,
    LEAKSHIM_INVALID_DEVICE_FREE = 4,
    LEAKSHIM_DEVICE_OVERRUN = 5,
    LEAKSHIM_DEVICE_UNDERRUN = 6,
    LEAKSHIM_DEVICE_WRITE_AFTER_FREE = 7,
    LEAKSHIM_INVALID_FREE = 8,
    LEAKSHIM_HEAP_OVERRUN = 9,
    LEAKSHIM_HEAP_UNDERRUN = 10,
    LEAKSHIM_HEAP_WRITE_AFTER_FREE = 11
};

typedef struct leakshim_error {
    int kind;
    const char *message; /* It lasts as long as the process. */
    const void *address; /* What was freed, or the first byte that has changed. */
    size_t size;         /* The block's, or the request's. */
} leakshim_error;

/* None of these may throw or longjmp. */
typedef void (*leakshim_visitor)(const leakshim_event *event, void *data);
typedef void (*leakshim_gc_handler)(const leakshim_pressure *pressure, void *data);
/* Returns 1 to take the error over, or 0 to have it reported as usual too. */
typedef int (*leakshim_error_handler)(const leakshim_error *error, void *data);

/* ---- Finding the shim. The functions follow the next such line. ---- */

#if defined(__GNUC__)
#pragma GCC diagnostic push
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#endif
/* A frame of the header's own would bring a dead frame's stale pointers back to life. */
#define LEAKSHIM_INLINE_ static __inline__ __attribute__((__always_inline__))
#define LEAKSHIM_FRAME_ static __attribute__((__noinline__))
#else
#define LEAKSHIM_INLINE_ static
#define LEAKSHIM_FRAME_ static
#endif

typedef void (*leakshim_function_)(void);

#if defined(__GNUC__) && defined(__linux__) && !defined(LEAKSHIM_DISABLE)

typedef leakshim_function_ (*leakshim_finder_)(const char *name);
extern leakshim_function_ leakshim_v1_find(const char *name)
    __attribute__((__weak__, __visibility__("default")));
static void *leakshim_dlsym_(void *, const char *) __attribute__((__weakref__("dlsym")));
static char *leakshim_dlerror_(void) __attribute__((__weakref__("dlerror")));

LEAKSHIM_FRAME_ leakshim_function_ leakshim_look_up_(const char *name) {
    static int is_absent;
    union {
        void *symbol;
        leakshim_finder_ find;
    } shim;
#ifdef __x86_64__
    /* Only a reference through the GOT is left to the loader in every kind of executable. */
    __asm__(".weak leakshim_v1_find\n\t"
            "{movq leakshim_v1_find@GOTPCREL(%%rip), %0|mov %0, [rip + leakshim_v1_find@GOTPCREL]}"
            : "=r"(shim.symbol));
#elif defined(__aarch64__) && defined(__LP64__) && !defined(__AARCH64_CMODEL_TINY__)
    __asm__(".weak leakshim_v1_find\n\t"
            "adrp %0, :got:leakshim_v1_find\n\t"
            "ldr %0, [%0, :got_lo12:leakshim_v1_find]"
            : "=r"(shim.symbol));
#else
    shim.find = leakshim_v1_find;
#endif
    /* Some linkers make a weak reference null all the same. */
    if (!shim.find && !__atomic_load_n(&is_absent, __ATOMIC_RELAXED)) {
        int saved = errno;
        if (leakshim_dlsym_ && leakshim_dlerror_) {
            shim.symbol = leakshim_dlsym_(0, "leakshim_v1_find");
            if (!shim.symbol)
                leakshim_dlerror_();
        }
        __atomic_store_n(&is_absent, !shim.find, __ATOMIC_RELAXED);
        errno = saved;
    }
    return shim.find ? shim.find(name) : 0;
}

LEAKSHIM_INLINE_ leakshim_function_ leakshim_cached_(leakshim_function_ *cache, const char *name) {
    if (!__atomic_load_n(cache, __ATOMIC_RELAXED)) {
        leakshim_function_ found = leakshim_look_up_(name);
        if (found)
            __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    }
    return __atomic_load_n(cache, __ATOMIC_RELAXED);
}

#else

LEAKSHIM_INLINE_ leakshim_function_ leakshim_cached_(leakshim_function_ *cache, const char *name) {
    (void)name;
    return *cache;
}

#endif

/* A function's body: it returns what the shim's leakshim_v1_NAME does. */
#define LEAKSHIM_FORWARD_(name, type, parameters, arguments, absent)                               \
    static leakshim_function_ cache;                                                               \
    leakshim_function_ function = leakshim_cached_(&cache, "leakshim_v1_" #name);                  \
    return function ? ((type(*) parameters)function)arguments : (absent)
#define LEAKSHIM_STATUS_(name, parameters, arguments)                                              \
    LEAKSHIM_FORWARD_(name, int, parameters, arguments, (int)LEAKSHIM_ABSENT)

/* Without the shim, what it would have filled in is zeroed. */
LEAKSHIM_INLINE_ int leakshim_absent_(void *result, size_t size) {
    if (result)
        memset(result, 0, size);
    return LEAKSHIM_ABSENT;
}

/* ---- Checks ---- */

LEAKSHIM_INLINE_ int leakshim_is_present(void) {
    LEAKSHIM_FORWARD_(is_present, int, (void), (), 0);
}

/* Checks the whole process now. LEAKSHIM_FOUND if anything is definitely or indirectly lost.
 * `totals` may be null, here and below. */
LEAKSHIM_INLINE_ int leakshim_check(leakshim_totals *totals) {
    LEAKSHIM_FORWARD_(check, int, (leakshim_totals *, size_t), (totals, sizeof *totals),
                      leakshim_absent_(totals, sizeof *totals));
}

/* The same, and writes a dump with `name` in its file's name. */
LEAKSHIM_INLINE_ int leakshim_snapshot(const char *name, leakshim_totals *totals) {
    LEAKSHIM_FORWARD_(snapshot, int, (const char *, leakshim_totals *, size_t),
                      (name, totals, sizeof *totals), leakshim_absent_(totals, sizeof *totals));
}

LEAKSHIM_FRAME_ void leakshim_wipe_dead_stack_(void) {
    volatile size_t words[2048];
    size_t index;
    for (index = 0; index < sizeof words / sizeof *words; index++)
        words[index] = 0;
}

LEAKSHIM_INLINE_ int leakshim_subtract_(leakshim_amount *after, const leakshim_amount *before) {
    after->bytes = after->bytes > before->bytes ? after->bytes - before->bytes : 0;
    after->blocks = after->blocks > before->blocks ? after->blocks - before->blocks : 0;
    return after->blocks != 0;
}

/* Returns whether more is lost. */
LEAKSHIM_FRAME_ int leakshim_compare_(leakshim_verdicts *after, const leakshim_verdicts *before) {
    leakshim_subtract_(&after->possible, &before->possible);
    leakshim_subtract_(&after->reachable, &before->reachable);
    return leakshim_subtract_(&after->definite, &before->definite) |
           leakshim_subtract_(&after->indirect, &before->indirect);
}

/* Both checks see the same live frames, and the function has its own below them. */
LEAKSHIM_FRAME_ int leakshim_measure_(void (*function)(void *), void *data,
                                      leakshim_totals *added) {
    void (*volatile never_inlined)(void *) = function;
    leakshim_totals before, after;
    int first, second, has_lost;
    memset(&after, 0, sizeof after);
    before = after;
    first = leakshim_check(&before);
    never_inlined(data);
    second = leakshim_check(&after);
    has_lost = leakshim_compare_(&after.host, &before.host) |
               leakshim_compare_(&after.device, &before.device) |
               leakshim_compare_(&after.pinned, &before.pinned) |
               leakshim_compare_(&after.handles, &before.handles);
    if (added)
        *added = after;
    if (first < 0 || second < 0)
        return first < 0 ? first : second;
    return has_lost ? LEAKSHIM_FOUND : LEAKSHIM_OK;
}

/* Calls function(data), with or without the shim. LEAKSHIM_FOUND if more is lost after the call
 * than before; `added` gets the rise in each figure. It takes 16 KiB of stack. */
LEAKSHIM_INLINE_ int leakshim_check_call(void (*function)(void *), void *data,
                                         leakshim_totals *added) {
    int status;
    leakshim_wipe_dead_stack_();
    status = leakshim_measure_(function, data, added);
    leakshim_wipe_dead_stack_();
    return status;
}

/* ---- Ignoring. What is ignored, and all that it holds, counts as still reachable. ---- */

/* `block` points to or into a block of any space, or is a handle. */
LEAKSHIM_INLINE_ int leakshim_ignore(const void *block) {
    LEAKSHIM_STATUS_(ignore, (const void *), (block));
}

/* Ignores what this thread allocates until the matching end. Scopes nest. */
LEAKSHIM_INLINE_ int leakshim_ignore_begin(void) { LEAKSHIM_STATUS_(ignore_begin, (void), ()); }
LEAKSHIM_INLINE_ int leakshim_ignore_end(void) { LEAKSHIM_STATUS_(ignore_end, (void), ()); }

/* ---- Naming tests. The headers in leakshim/ do this for every test of a framework. ---- */

/* What any thread allocates until the matching end is reported with this name, which is copied.
 * Scopes nest, and the innermost wins. A null or empty name stands for no test. */
LEAKSHIM_INLINE_ int leakshim_scope_begin(const char *name) {
    LEAKSHIM_STATUS_(scope_begin, (const char *), (name));
}

/* LEAKSHIM_UNKNOWN if no scope is open. */
LEAKSHIM_INLINE_ int leakshim_scope_end(void) { LEAKSHIM_STATUS_(scope_end, (void), ()); }

/* ---- Growth ---- */

/* The program's steady state starts here, so --growth leaves out all that came before. The last call
 * counts. */
LEAKSHIM_INLINE_ int leakshim_warm_up_done(void) { LEAKSHIM_STATUS_(warm_up_done, (void), ()); }

/* ---- Pools. A block that a pool hands out gets its own stack and verdict. ---- */

/* `pool` is any address that no other live pool has. `space` is that of its blocks. */
LEAKSHIM_INLINE_ int leakshim_pool_create(const void *pool, int space) {
    LEAKSHIM_STATUS_(pool_create, (const void *, int), (pool, space));
}

/* The pool keeps its records here. They hold none of its blocks, and nor do the heap blocks that
 * only they lead to. A size of zero takes back the call with the same start. */
LEAKSHIM_INLINE_ int leakshim_pool_records(const void *pool, const void *start, size_t size) {
    LEAKSHIM_STATUS_(pool_records, (const void *, const void *, size_t), (pool, start, size));
}

/* For a device or pinned block that belongs to an object. It is held by a pointer to `owner`, and
 * not by its own address, and it ends when the owner's heap block is freed. */
LEAKSHIM_INLINE_ void *leakshim_pool_alloc_owned(const void *pool, void *block, size_t size,
                                                 const void *owner) {
    LEAKSHIM_FORWARD_(pool_alloc, void *, (const void *, void *, size_t, const void *),
                      (pool, block, size, owner), block);
}

/* The pool is handing out `block`, which may be null. Returns it: pass that result on. */
LEAKSHIM_INLINE_ void *leakshim_pool_alloc(const void *pool, void *block, size_t size) {
    return leakshim_pool_alloc_owned(pool, block, size, 0);
}

/* Call it before another thread can be given the address. */
LEAKSHIM_INLINE_ int leakshim_pool_free(const void *pool, const void *block) {
    LEAKSHIM_STATUS_(pool_free, (const void *, const void *), (pool, block));
}

/* The pool is out of memory. The report will show which stacks had most of it. */
LEAKSHIM_INLINE_ int leakshim_pool_refused(const void *pool, size_t size) {
    LEAKSHIM_STATUS_(pool_refused, (const void *, size_t), (pool, size));
}

/* Frees all of the pool's blocks. */
LEAKSHIM_INLINE_ int leakshim_pool_reset(const void *pool) {
    LEAKSHIM_STATUS_(pool_reset, (const void *), (pool));
}

/* The same, and forgets the pool and its records. */
LEAKSHIM_INLINE_ int leakshim_pool_destroy(const void *pool) {
    LEAKSHIM_STATUS_(pool_destroy, (const void *), (pool));
}

/* ---- Figures, in requested bytes ---- */

/* The host's peak counts from the first call that concerns the host's usage or collector. */
LEAKSHIM_INLINE_ int leakshim_get_usage(int space, leakshim_usage *usage) {
    LEAKSHIM_FORWARD_(get_usage, int, (int, leakshim_usage *, size_t),
                      (space, usage, sizeof *usage), leakshim_absent_(usage, sizeof *usage));
}

LEAKSHIM_INLINE_ int leakshim_reset_peak(int space) {
    LEAKSHIM_STATUS_(reset_peak, (int), (space));
}

/* These four take the start of a live block. A size is zero if there is none. */
LEAKSHIM_INLINE_ size_t leakshim_requested_size(const void *block) {
    LEAKSHIM_FORWARD_(requested_size, size_t, (const void *), (block), 0);
}

LEAKSHIM_INLINE_ size_t leakshim_allocated_size(const void *block) {
    LEAKSHIM_FORWARD_(allocated_size, size_t, (const void *), (block), 0);
}

/* LEAKSHIM_FOUND if the guard was written to, and LEAKSHIM_UNABLE if the block has none. */
LEAKSHIM_INLINE_ int leakshim_check_header(const void *block) {
    LEAKSHIM_STATUS_(check_header, (const void *), (block));
}

LEAKSHIM_INLINE_ int leakshim_check_footer(const void *block) {
    LEAKSHIM_STATUS_(check_footer, (const void *), (block));
}

/* Checks every guard, and the poison of freed buffers. */
LEAKSHIM_INLINE_ int leakshim_check_all_guards(void) {
    LEAKSHIM_STATUS_(check_all_guards, (void), ());
}

/* ---- Callbacks. A null handler removes the present one. ---- */

/* The visitor runs inside every allocation and free, on any thread. There is room for eight. */
LEAKSHIM_INLINE_ int leakshim_add_visitor(leakshim_visitor visitor, void *data) {
    LEAKSHIM_STATUS_(add_visitor, (leakshim_visitor, void *), (visitor, data));
}

LEAKSHIM_INLINE_ int leakshim_remove_visitor(leakshim_visitor visitor, void *data) {
    LEAKSHIM_STATUS_(remove_visitor, (leakshim_visitor, void *), (visitor, data));
}

LEAKSHIM_INLINE_ int leakshim_set_error_handler(leakshim_error_handler handler, void *data) {
    LEAKSHIM_STATUS_(set_error_handler, (leakshim_error_handler, void *), (handler, data));
}

/* The handler runs only from CUDA's allocations, and from the three functions at the end. */
LEAKSHIM_INLINE_ int leakshim_set_gc_handler(leakshim_gc_handler handler, void *data) {
    LEAKSHIM_STATUS_(set_gc_handler, (leakshim_gc_handler, void *), (handler, data));
}

/* For LEAKSHIM_HOST or LEAKSHIM_DEVICE. */
LEAKSHIM_INLINE_ int leakshim_set_soft_max(int space, size_t bytes) {
    LEAKSHIM_STATUS_(set_soft_max, (int, size_t), (space, bytes));
}

LEAKSHIM_INLINE_ int leakshim_before_resize_(const void *block, size_t size) {
    LEAKSHIM_STATUS_(before_resize, (const void *, size_t), (block, size));
}

/* Returns whether to try again. */
LEAKSHIM_INLINE_ int leakshim_refused_(size_t size, int attempt) {
    LEAKSHIM_FORWARD_(refused, int, (size_t, int), (size, attempt), 0);
}

/* Runs the GC handler if it is due, and returns whether it ran. */
LEAKSHIM_INLINE_ int leakshim_poll(void) { LEAKSHIM_FORWARD_(poll, int, (void), (), 0); }

/* malloc and realloc, from which the GC handler may run. Release the block with free. */
LEAKSHIM_INLINE_ void *leakshim_allocate(size_t size) {
    int attempt = 0;
    void *block;
    do
        block = malloc(size);
    while (!block && size && leakshim_refused_(size, ++attempt));
    if (block)
        leakshim_poll();
    return block;
}

LEAKSHIM_INLINE_ void *leakshim_reallocate(void *block, size_t size) {
    int attempt = 0;
    void *moved;
    /* Afterwards, a collector might follow the program's old pointer. */
    leakshim_before_resize_(block, size);
    do
        moved = realloc(block, size);
    while (!moved && size && leakshim_refused_(size, ++attempt));
    return moved;
}

#ifdef __cplusplus
} /* extern "C" */

extern "C++" {
namespace leakshim {

/* Ignores what this thread allocates while the object lives. */
class ignore_scope {
public:
    ignore_scope() { leakshim_ignore_begin(); }
    ~ignore_scope() { leakshim_ignore_end(); }

private:
    ignore_scope(const ignore_scope &);
    ignore_scope &operator=(const ignore_scope &);
};

template <class Callable> void call_(void *callable) { (*static_cast<Callable *>(callable))(); }

/* leakshim_check_call, for a lambda or anything else that takes no arguments. */
template <class Callable> int check_call(Callable callable, leakshim_totals *added = 0) {
    return leakshim_check_call(call_<Callable>, &callable, added);
}

} /* namespace leakshim */
}
#endif

#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif

#endif
