// Requests are answered in a library that is opened later, from its constructor on, and again each
// time that it is opened. Meanwhile other threads make requests, and the process forks.
//
// $ gcc -g -O2 -I$LIB -DPLUGIN -shared -fPIC $SOURCE -o plugin.so && cp plugin.so twin.so
// $ gcc -g -O2 -I$LIB -DPLUGIN -shared -fPIC -nostdlib $SOURCE -o bare.so
// $ gcc -g -O2 -I$LIB -pthread $SOURCE -o app -ldl
// $ report-cli valgrind -q --leak-check=full --error-exitcode=9 ./app ./plugin.so ./twin.so
//   status 9
//   times 5
//   has ^0 unanswered, 0 from a constructor, 0 failed children$
//   has 72 bytes in 1 blocks are definitely lost.*\n.*\n.* plugin_get \(plugins.c
//   lacks INCOMPLETE
//   lacks record \d+ of [2-9]
// $ report-cli valgrind -q --leak-check=full --error-exitcode=9 ./app ./plugin.so ./twin.so clean
//   lines 1
//
// The loader gives no sign of a library without start files or versioned symbols before it runs.
//
// $ report-cli valgrind -q --leak-check=full ./app ./bare.so ./twin.so
//   has ^0 unanswered
//   has 72 bytes in 1 blocks are definitely lost
#include "requests.h"

#ifdef PLUGIN
int was_running;

__attribute__((constructor)) static void start(void) { was_running = RUNNING_ON_VALGRIND; }

int plugin_get(char *block, int is_freed) {
    VALGRIND_MALLOCLIKE_BLOCK(block, 72, 0, 0);
    if (is_freed) VALGRIND_FREELIKE_BLOCK(block, 0);
    return RUNNING_ON_VALGRIND;
}
#else
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static _Alignas(16) char slabs[6][128];
static atomic_int unanswered, in_constructor, is_done, next_slab;

__attribute__((noinline)) static void use(const char *path, char *slab, int is_freed) {
    void *plugin = dlopen(path, RTLD_NOW);
    int (*get)(char *, int) = (int (*)(char *, int))dlsym(plugin, "plugin_get");
    unanswered += !get(slab + 16, is_freed);
    in_constructor += !*(int *)dlsym(plugin, "was_running");
    dlclose(plugin);
}

static void *reopen(void *path) {
    char *slab = slabs[next_slab++];
    for (int round = 0; round < 200; round++) use(path, slab, 1);
    return NULL;
}

static void churn_once(char *slab) {
    VALGRIND_MALLOCLIKE_BLOCK(slab, 40, 0, 0);
    VALGRIND_FREELIKE_BLOCK(slab, 0);
}

static void *churn(void *slab) {
    while (!is_done) churn_once(slab), usleep(10);
    return NULL;
}

static int child_fails(void) {
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        churn_once(slabs[4]);
        // The copy of the other threads' state is of no interest, so it makes no report.
        execlp(RUNNING_ON_VALGRIND ? "true" : "false", "child", (char *)NULL);
        _exit(1);
    }
    return waitpid(child, &status, 0) != child || status != 0;
}

int main(int count, char **words) {
    pthread_t threads[4];
    int failed = 0;
    for (int index = 0; index < 3; index++)
        pthread_create(threads + index, NULL, reopen, words[1 + index % 2]);
    pthread_create(threads + 3, NULL, churn, slabs[3]);
    for (int round = 0; round < 10; round++) failed += child_fails();
    for (int index = 0; index < 4; index++) {
        is_done = index == 3;
        pthread_join(threads[index], NULL);
    }
    use(words[1], slabs[5], count > 3);
    printf("%d unanswered, %d from a constructor, %d failed children\n", unanswered, in_constructor,
           failed);
}
#endif
