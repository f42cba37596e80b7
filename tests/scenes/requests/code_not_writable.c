// Where no page may be both written and run, as under systemd's MemoryDenyWriteExecute, the program
// runs as it does natively and the check is incomplete. A program without requests is not affected.
//
// $ gcc -g -O1 -I$LIB $SOURCE -o app
// $ ./app report-cli valgrind -q --error-exitcode=9 ./app
//   status 9
//   has ^running 0$
//   has CHECK INCOMPLETE(.|\n)*the system forbids writing to code
// $ ./app report-cli gate --client-requests -- ./app
//   status fails
//   has the system forbids writing to code
// $ ./app report-cli gate -- ./app
// $ ./app report-cli valgrind -q --error-exitcode=9 true
//   lines 0
#include "requests.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count == 1) return printf("running %u\n", RUNNING_ON_VALGRIND) < 0;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(words[1], words + 1);
    perror("cannot run the command under the filter");
    return 77;
}
