// The client requests that the scenes make, so that they need no package. With -DREAL_HEADERS they
// are Valgrind's own, which is how tests/peers/requests holds the scenes against Memcheck.
#pragma once

#ifdef REAL_HEADERS
#include <valgrind/memcheck.h>
#else
#include <stdarg.h>

#ifdef __aarch64__
#define SEND(answer, words)                                                                        \
    __asm__ volatile("mov x3, %0\n mov x4, %1\n"                                                   \
                     "ror x12, x12, #3\n ror x12, x12, #13\n ror x12, x12, #51\n"                  \
                     "ror x12, x12, #61\n orr x10, x10, x10\n mov %0, x3"                          \
                     : "+r"(answer) : "r"(words) : "x3", "x4", "cc", "memory")
#else
#define SEND(answer, words)                                                                        \
    __asm__ volatile("rol $3, %%rdi\n rol $13, %%rdi\n rol $61, %%rdi\n rol $51, %%rdi\n"          \
                     "xchg %%rbx, %%rbx"                                                           \
                     : "+d"(answer) : "a"(words) : "cc", "memory")
#endif

#define WORD(value) ((unsigned long)(value))
#define PADDED_REQUEST(code, a, b, c, d, ...)                                                      \
    ({                                                                                             \
        volatile unsigned long words_[6] = {code, WORD(a), WORD(b), WORD(c), WORD(d)};             \
        unsigned long answer_ = 0;                                                                 \
        SEND(answer_, words_);                                                                     \
        answer_;                                                                                   \
    })
#define REQUEST(...) PADDED_REQUEST(__VA_ARGS__, 0, 0, 0, 0, 0)
#define OF_MEMCHECK(number) (0x4d430000 + (number))
#define COUNT(code, lost, possible, reachable, suppressed)                                         \
    REQUEST(code, &(lost), &(possible), &(reachable), &(suppressed))

#define RUNNING_ON_VALGRIND ((unsigned)REQUEST(0x1001))
#define VALGRIND_COUNT_ERRORS ((unsigned)REQUEST(0x1201))
#define VALGRIND_MALLOCLIKE_BLOCK(...) REQUEST(0x1301, __VA_ARGS__)
#define VALGRIND_FREELIKE_BLOCK(...) REQUEST(0x1302, __VA_ARGS__)
#define VALGRIND_CREATE_MEMPOOL(...) REQUEST(0x1303, __VA_ARGS__)
#define VALGRIND_CREATE_MEMPOOL_EXT(...) REQUEST(0x1303, __VA_ARGS__)
#define VALGRIND_DESTROY_MEMPOOL(...) REQUEST(0x1304, __VA_ARGS__)
#define VALGRIND_MEMPOOL_ALLOC(...) REQUEST(0x1305, __VA_ARGS__)
#define VALGRIND_MEMPOOL_FREE(...) REQUEST(0x1306, __VA_ARGS__)
#define VALGRIND_MEMPOOL_TRIM(...) REQUEST(0x1307, __VA_ARGS__)
#define VALGRIND_MOVE_MEMPOOL(...) REQUEST(0x1308, __VA_ARGS__)
#define VALGRIND_MEMPOOL_CHANGE(...) REQUEST(0x1309, __VA_ARGS__)
#define VALGRIND_MEMPOOL_EXISTS(pool) REQUEST(0x130a, pool)
#define VALGRIND_RESIZEINPLACE_BLOCK(...) REQUEST(0x130b, __VA_ARGS__)
#define VALGRIND_MAKE_MEM_DEFINED(...) REQUEST(OF_MEMCHECK(2), __VA_ARGS__)
#define VALGRIND_DO_LEAK_CHECK REQUEST(OF_MEMCHECK(6), 0, 0)
#define VALGRIND_DO_ADDED_LEAK_CHECK REQUEST(OF_MEMCHECK(6), 0, 1)
#define VALGRIND_DO_CHANGED_LEAK_CHECK REQUEST(OF_MEMCHECK(6), 0, 2)
#define VALGRIND_DO_QUICK_LEAK_CHECK REQUEST(OF_MEMCHECK(6), 1, 0)
#define VALGRIND_COUNT_LEAKS(...) COUNT(OF_MEMCHECK(7), __VA_ARGS__)
#define VALGRIND_GET_VBITS(...) ((unsigned)REQUEST(OF_MEMCHECK(8), __VA_ARGS__))
#define VALGRIND_COUNT_LEAK_BLOCKS(...) COUNT(OF_MEMCHECK(12), __VA_ARGS__)
#define VALGRIND_MEMPOOL_AUTO_FREE 1
#define VALGRIND_MEMPOOL_METAPOOL 2

static inline int VALGRIND_PRINTF(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = (int)REQUEST(0x1403, format, &arguments);
    va_end(arguments);
    return length;
}
#endif
