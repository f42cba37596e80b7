// Every way of opening a descriptor is followed, and so is every way of closing one.
//
// $ gcc -g -O1 -D_FORTIFY_SOURCE=2 -pthread $SOURCE -o app
// $ report-cli run --track-fds --error-exitcode=9 -- ./app 7</dev/full
//   has FILE DESCRIPTORS: \d+ open \(3 std\) at exit
//   has Open file descriptor \d+: /dev/zero\n.*: open .*\n(.*\n)?.* a_file \(
//   has Open file descriptor \d+: /dev/null\n.*: fopen .*\n.* a_stream \(
//   has Open file descriptor \d+: pipe:.*\n.*: pipe .*\n.* a_pipe \(
//   has Open file descriptor 40: /dev/zero\n.*: fcntl .*\n.* a_copy \(
//   has Open AF_UNIX socket \d+: <unknown>\n.*: socketpair .*\n.* a_message \(
//   has Open file descriptor \d+: /dev/urandom\n.*: recvmsg .*\n.* a_message \(
//   has Open file descriptor \d+: /memfd:a\\nname.*\n.*: syscall .*\n.* a_system_call \(
//   has Open file descriptor \d+: /dev/ptmx\n.*<opened by a call that leakshim does not follow>
//   lacks /dev/full
//   lacks no leaks are possible
// $ report-cli gate --fail-on=descriptors -- ./app 7</dev/full
//   status 1
//   findings 8
//   has error: 2 descriptors were never closed, in a_pipe
//   has Open: 40 \(/dev/zero\)
// $ report-cli gate --track-fds -- ./app
//   has note: 1 descriptors were never closed, in a_file
//   has PASSED
// $ report-cli gate --fail-on=descriptors -- ./app clean 7</dev/full
// $ report-cli run --out=plain.json -- ./app
//   lacks DESCRIPTORS
// $ report-cli gate --fail-on=descriptors plain.json
//   status 2
//   has recorded without --track-fds
// $ report-cli summarize --fail-on=descriptors plain.json
//   has recorded without --track-fds
// $ (ulimit -n 64; report-cli gate --fail-on=descriptors -- ./app clean until-none-is-left)
//   status 1
//   has error: \d\d descriptors were never closed, in a_file
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa)) static
static int is_clean, was_cleaned_up;

APART int finish(int descriptor) { return is_clean ? close(descriptor) : descriptor; }

// Flags that the compiler cannot see make this a call of __open_2.
APART int a_file(int flags) { return finish(open("/dev/zero", flags)) < 0; }

APART void a_stream(void) {
    FILE *file = fopen("/dev/null", "r");
    if (is_clean) fclose(file);
}

APART void a_pipe(void) {
    int ends[2];
    if (pipe(ends)) abort();
    finish(ends[0]), finish(ends[1]);
}

APART void a_copy(void) {
    int original = open("/dev/zero", O_RDONLY);
    finish(fcntl(original, F_DUPFD, 40));
    close(original);
}

APART void a_message(void) {
    int ends[2], sent = open("/dev/urandom", O_RDONLY), received;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof sent)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&received, 1}, .msg_iovlen = 1,
                             .msg_control = room, .msg_controllen = sizeof room};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof sent), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &sent, sizeof sent);
    if (sendmsg(ends[0], &message, 0) != 1 || recvmsg(ends[1], &message, 0) != 1) abort();
    memcpy(&received, CMSG_DATA(header), sizeof received);
    close(sent), close(ends[0]), finish(ends[1]), finish(received);
}

APART void a_system_call(void) {
    int descriptor = syscall(SYS_memfd_create, "a\nname", 0);
    if (is_clean) syscall(SYS_close, descriptor);
}

static void note_clean_up(void *unused) { was_cleaned_up = 1; }

static void *receive(void *socket) {
    pthread_cleanup_push(note_clean_up, NULL);
    recvmsg(*(int *)socket, &(struct msghdr){.msg_iov = &(struct iovec){socket, 1}, .msg_iovlen = 1}, 0);
    pthread_cleanup_pop(0);
    return NULL;
}

// None of this leaves anything open.
static void behave(void) {
    int ends[2];
    pthread_t receiver;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    pthread_create(&receiver, NULL, receive, ends);
    usleep(20000);
    pthread_cancel(receiver), pthread_join(receiver, NULL);
    if (!was_cleaned_up) abort();
    if (fork() == 0) _exit(0);
    wait(NULL);
    dup2(ends[0], STDIN_FILENO);
    close(ends[0]), close(ends[1]);
    fclose(freopen("/dev/zero", "r", tmpfile()));
}

int main(int argc, char **argv) {
    is_clean = argc > 1;
    a_file(O_RDONLY), a_stream(), a_pipe(), a_copy(), a_message(), a_system_call();
    finish(getpt());
    // These are the child's own copies.
    if (vfork() == 0) close(3), close(4), close(5), close(6), close(8), close(40), _exit(0);
    wait(NULL);
    behave();
    for (is_clean = 0; argc > 2 && !a_file(O_RDONLY);) {}
}
