// Leaks in functions that glibc calls, through frames that differ from version to version.
#include "case.h"

FRAME void *in_thread(void *unused) {
    lose(1);
    return unused;
}

FRAME void in_once(void) { lose(2); }

FRAME __attribute__((constructor)) void in_constructor(void) { lose(4); }

FRAME void at_exit(void) { lose(8); }

FRAME void copies(void) { opaque(strdup(opaque("fifteen letters"))); }

FRAME int compares(const void *one, const void *other) {
    lose(32);
    return one < other;
}

FRAME void recurses(int depth) {
    if (depth > 0) recurses(depth - 1);
    else lose(64);
    NO_TAIL_CALL();
}

int main(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_t thread;
    int pair[2] = {0, 0};
    CHECK(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(pthread_once(&once, in_once) == 0 && atexit(at_exit) == 0);
    copies();
    qsort(pair, 2, sizeof *pair, compares);
    recurses(0);
    exit(0);
}
