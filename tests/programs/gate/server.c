// A server that starts as root and becomes another user. Does what each argument says, in order.
#include "case.h"
#include <grp.h>
#include <sys/stat.h>

static size_t size;

FRAME void serve(void) { lose(size); }

static void *wait_for_ever(void *unused) {
    void *volatile held = block(24);
    for (;;) pause();
    return held ? unused : NULL;
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        const char *act = arguments[i];
        long number = strchr(act, '=') ? strtol(strchr(act, '=') + 1, NULL, 0) : 0;
        if (!strncmp(act, "user=", 5)) {
            CHECK(setgroups(0, NULL) == 0 && setgid(number) == 0 && setuid(number) == 0);
        } else if (!strncmp(act, "umask=", 6)) {
            umask(number);
        } else if (!strncmp(act, "lose=", 5)) {
            size = number;
            run(serve);
        } else if (!strncmp(act, "raise=", 6)) {
            raise(number);
        } else if (!strcmp(act, "thread")) {
            pthread_t thread;
            CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
        } else if (!strcmp(act, "fork")) {
            // The worker does the rest.
            pid_t worker = fork();
            CHECK(worker >= 0);
            if (worker > 0) return waitpid(worker, NULL, 0) != worker;
        } else if (!strcmp(act, "wait")) {
            CHECK(write(1, "waiting\n", 8) == 8);
            while (access("go", F_OK) != 0) usleep(2000);
        } else {
            CHECK(!strcmp(act, "exec"));
            execvp(arguments[i + 1], arguments + i + 1);
            CHECK(!"exec works");
        }
    }
    return 0;
}
