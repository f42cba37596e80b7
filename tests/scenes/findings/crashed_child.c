// A descendant's crash is a note, as death tests need. One that was only told to stop is not even that.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli gate -- ./app
//   has :\d+: note: A process died of signal 11 \(SIGSEGV\), 2 times, in write_through\n
//   has at expire .*, calling abort
//   has PASSED: 0 findings in 5 processes; 3 crashed
//   lacks SIGTERM
// $ report-cli gate --fail-on=crash -- ./app
//   status 1
//   findings 2
// $ report-cli gate --fail-on=crash --write-baseline=known -- ./app
// $ report-cli gate --fail-on=crash --baseline=known -- ./app
// $ report-cli gate --fail-on=leaks -- ./app
//   status 2
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int *volatile nowhere;

__attribute__((noipa)) static void write_through(void) { *nowhere = 1; }
__attribute__((noipa)) static void expire(void) { abort(); }
__attribute__((noipa)) static void stop(void) { raise(SIGTERM); }

int main(void) {
    void (*const endings[])(void) = {write_through, write_through, expire, stop};
    for (int index = 0; index < 4; index++) {
        if (fork() == 0)
            endings[index]();
        wait(NULL);
    }
}
