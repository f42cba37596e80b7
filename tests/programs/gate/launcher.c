// Starts a tool as Valgrind's launcher does. Built with -DTOOL, it is a tool that shows what it got.
#include "case.h"

int main(int count, char **arguments) {
#ifdef TOOL
    printf("preloaded [%s] with %d arguments\n", getenv("LD_PRELOAD"), count);
    return 0;
#else
    CHECK(count > 1 && setenv("VALGRIND_LAUNCHER", arguments[0], 1) == 0);
    execve(arguments[1], arguments + 1, environ);
    CHECK(!"exec works");
#endif
}
