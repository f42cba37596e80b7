// A request is no call, so the compiler keeps values across it in any register and below the stack
// pointer. They must all survive, and hold their blocks. A constant that spells a request stays as it
// is, even where the linker puts it beside the code.
//
// $ for flags in -O0 -O2 '-O2 -march=native' '-O2 -no-pie' '-O2 -Wl,-z,noseparate-code'; do gcc -g $flags -I$LIB $SOURCE -o app && ./app >native && report-cli valgrind -q --error-exitcode=9 ./app >ours && sed 's/running 0/running 1/' native | diff - ours || exit; done; cat ours
//   has ^running 1$
//   has ^lost 0, errno 33$
// $ report-cli run --client-requests --unwind=verify -- ./app
//   has UNWIND SUMMARY: 0 disagreements
#include "requests.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define APART __attribute__((noinline)) static

typedef double Wide __attribute__((vector_size(64)));

static const unsigned char spelled[] = "\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d"
                                       "\x48\xc1\xc7\x33\x48\x87\xdb";
static _Alignas(16) char slab[256];
static volatile unsigned long seed = 12345;
static void *volatile only;

APART void announce(void) {
    VALGRIND_MALLOCLIKE_BLOCK(slab + 64, 32, 0, 0);
    VALGRIND_FREELIKE_BLOCK(slab + 64, 0);
}

APART double in_leaf(void) {
    unsigned long a = seed, b = seed * 3, c = seed * 5, d = seed * 7, e = seed * 9, f = seed * 11;
    unsigned long g = seed * 13, h = seed * 15, i = seed * 17, j = seed * 19, k = seed * 21;
    volatile unsigned long below[3] = {a, b, c};
    long double extended = (long double)seed / 7;
    Wide wide = {1, 2, 3, 4, 5, 6, 7, 8};
    for (int round = 0; round < 50; round++) {
        VALGRIND_MALLOCLIKE_BLOCK(slab + 16, 32, 0, 0);
        a += k, b ^= a, c += b, d ^= c, e += d, f ^= e, g += f, h ^= g, i += h, j ^= i, k += j;
        (void)VALGRIND_MAKE_MEM_DEFINED(slab + 16, 32);
        wide += wide / 2, extended += 1, below[round % 3] += k;
        VALGRIND_FREELIKE_BLOCK(slab + 16, 0);
    }
    double sum = (a + b + c + d + e + f + g + h + i + j + k + below[0] + below[1] + below[2]) % 1000003;
    for (int lane = 0; lane < 8; lane++) sum += wide[lane];
    return sum + (double)extended;
}

APART void allocate(void) { only = malloc(64); }

APART unsigned long lost_while_held(void) {
    unsigned long lost = 0, possible, reachable, suppressed;
    void *in_register = only;
    only = NULL;
    VALGRIND_DO_QUICK_LEAK_CHECK;
    void *volatile in_red_zone = in_register;
    VALGRIND_COUNT_LEAKS(lost, possible, reachable, suppressed);
    unsigned long first = lost;
    VALGRIND_DO_QUICK_LEAK_CHECK;
    VALGRIND_COUNT_LEAKS(lost, possible, reachable, suppressed);
    only = in_red_zone;
    return first + lost;
}

static void on_signal(int number) { (void)number, announce(); }

static void on_small_stack(void) {
    static ucontext_t outer, inner;
    static char stack[16 << 10];
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, announce, 0);
    swapcontext(&outer, &inner);
}

int main(void) {
    printf("running %u\nsum %a\n", RUNNING_ON_VALGRIND, in_leaf());
    for (const volatile unsigned char *at = spelled; *at; at++) printf("%02x", *at);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    on_small_stack();
    allocate();
    errno = 33;
    announce();
    unsigned long lost = lost_while_held();
    printf("\nlost %lu, errno %d\n", lost, errno);
    free(only);
}
