// Prints its pid, waits for a signal, and exits with 42 on SIGUSR1 or the first real-time one.
#include "case.h"

static void leave(int signal) {
    (void)signal;
    _exit(42);
}

int main(void) {
    signal(SIGUSR1, leave);
    signal(SIGRTMIN, leave);
    dprintf(1, "%d ready\n", getpid());
    park();
}
