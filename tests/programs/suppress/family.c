// Loses 11 bytes in a forked child and 22 in a program that it starts, and nothing itself.
#include "case.h"

static void in_fork(void) { lose(11); }
static void in_program(void) { lose(22); }

int main(int argc, char **argv) {
    if (argc > 1) {
        run(in_program);
        return 0;
    }
    for (int execs = 0; execs < 2; execs++) {
        pid_t child = fork();
        if (child == 0) {
            if (execs)
                execl(argv[0], argv[0], "again", NULL);
            run(in_fork);
            getenv("FORK_ABORTS") ? abort() : exit(0);
        }
        CHECK(waitpid(child, NULL, 0) == child);
    }
    return 0;
}
