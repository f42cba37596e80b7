// Usage: requests KIND ROUNDS. Repeats one kind of client request, or malloc and free.
#include <stdlib.h>
#include <string.h>
#include <valgrind/memcheck.h>

static _Alignas(16) char slab[128];
static void *volatile sink;
static volatile unsigned answer;

int main(int count, char **words) {
    if (count != 3) return 2;
    long rounds = atol(words[2]);
    if (!strcmp(words[1], "running"))
        while (rounds--) answer = RUNNING_ON_VALGRIND;
    else if (!strcmp(words[1], "defined"))
        while (rounds--) answer = VALGRIND_MAKE_MEM_DEFINED(slab, 64);
    else if (!strcmp(words[1], "block"))
        while (rounds--) {
            VALGRIND_MALLOCLIKE_BLOCK(slab + 16, 64, 0, 0);
            VALGRIND_FREELIKE_BLOCK(slab + 16, 0);
        }
    else
        while (rounds--) free(sink = malloc(64));
}
