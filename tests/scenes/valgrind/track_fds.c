// The stand-in's --track-fds: as in Valgrind 3.27, each descriptor that is left open is an error.
//
// $ gcc -g -O1 -D_FILE_OFFSET_BITS=64 $SOURCE -o app
// $ report-cli valgrind --track-fds=yes --error-exitcode=9 ./app 7</dev/full
//   status 9
//   has FILE DESCRIPTORS: \d+ open \(3 std\) at exit
//   has Open file descriptor \d+: /dev/zero\n.*: open .*\n.* a_file \(
//   has Open AF_UNIX socket \d+: <unknown>
//   lacks /dev/full|no effect
//   has ERROR SUMMARY: 4 errors from 4 contexts
// $ report-cli valgrind -q --track-fds=yes --error-exitcode=9 ./app clean 7</dev/full
//   lines 0
// $ report-cli valgrind --track-fds=all --error-exitcode=9 ./app clean 7</dev/full
//   has Open file descriptor 7: /dev/full\n.* <inherited from parent>
//   has Open file descriptor 2:
// $ report-cli valgrind --track-fds=yes --track-fds=no --error-exitcode=9 ./app
//   lacks DESCRIPTORS
// $ report-cli valgrind --track-fds=bad --error-exitcode=9 ./app
//   has --track-fds=bad has no effect
//   lacks DESCRIPTORS
// $ report-cli valgrind --track-fds=some ./app
//   status 1
//   has expected one of no, yes, all, bad
//
// $ report-cli valgrind --track-fds=yes --xml=yes --xml-fd=1 ./app 7</dev/full
//   has <protocolversion>4<
//   has <kind>FdNotClosed</kind>\s*<fd>\d+</fd>\s*<path>/dev/zero</path>\s*<what>Open file descriptor \d+: /dev/zero</what>\s*<stack>
//   has <fd>\d+</fd>\s*<what>Open AF_UNIX socket \d+: &lt;unknown&gt;</what>
//   lacks /dev/full|_summary
// $ report-cli valgrind --track-fds=all --xml=yes --xml-fd=1 --xml-protocol=6 ./app 7</dev/full
//   has <protocolversion>6<
//   has <fd>7</fd>\s*<path>/dev/full<
//   has FINISHED(.|\n)*FdNotClosed(.|\n)*<heap_summary>(.|\n)*<leak_summary>(.|\n)*<error_summary>\s*<errors>4<
// $ report-cli run --track-fds --format=xml -- ./app
//   lacks FdNotClosed
// $ report-cli run --fail-on=descriptors --format=xml -- ./app
//   has FdNotClosed
//   lacks never closed
//
// $ report-cli valgrind -q --track-fds=yes --gen-suppressions=all ./app 2>&1 | grep -v ^== | tee own.supp
//   has CoreError:FdNotClosed\n +fun:socket\n
// $ report-cli valgrind --track-fds=yes --suppressions=own.supp --error-exitcode=9 ./app
//   has ERROR SUMMARY: 0 errors from 0 contexts \(suppressed: 4 from 4\)
//
// These have the frames that Valgrind gives. They hide no block.
//
// $ printf '{\nentry\nCoreError:FdNotClosed\n%b\n}\n' 'fun:open\nfun:a_file' 'fun:open\nfun:_IO_file_open\nfun:_IO_file_fopen@@GLIBC_2.2.5\nfun:__fopen_internal\nfun:a_stream' '...\nfun:a_stream' >theirs.supp
// $ head -n 15 theirs.supp >first.supp && report-cli valgrind --track-fds=yes --suppressions=first.supp ./app
//   has ERROR SUMMARY: 1 errors from 1 contexts \(suppressed: 3 from 3\)
// $ report-cli valgrind --track-fds=yes --suppressions=theirs.supp ./app
//   has suppressed: 0 bytes in 0 blocks
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static

static void *volatile kept;
static volatile int is_clean, files = 2;

APART void a_file(void) {
    int descriptor = open("/dev/zero", O_RDONLY);
    if (is_clean) close(descriptor);
}

APART void a_stream(void) {
    FILE *stream = fopen("/dev/null", "r");
    kept = malloc(10);
    if (is_clean) fclose(stream);
}

APART void a_socket(void) {
    int descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
    if (is_clean) close(descriptor);
}

int main(int count, char **words) {
    (void)words;
    is_clean = count > 1;
    for (int index = 0; index < files; index++) a_file();
    a_stream();
    a_socket();
}
