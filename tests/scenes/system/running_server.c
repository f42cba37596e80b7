// Two snapshots of a server show what each request leaves behind, of each kind.
//
// $ gcc -g -O1 -pthread $SOURCE -o app
// $ mkdir dumps && report-cli run --track-fds --signal=USR2 --out=dumps/ -- ./app
// $ report-cli diff dumps/*001.json dumps/*002.json
//   has 2,621,440 \(\+1,310,720\) bytes in 40 \(\+20\) mappings are definitely lost.*\n.*\n.* serve \(
//   has 40 \(\+20\) threads are (unjoined|running).*\n.*\n.* serve \(
//   has 40 \(\+20\) descriptors are open\n.*\n.* serve \(
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *work(void *nothing) { return nothing; }

__attribute__((noinline)) static void serve(void) {
    pthread_t worker;
    if (mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) abort();
    if (pthread_create(&worker, NULL, work, NULL)) abort();
    if (open("/dev/null", O_RDONLY) < 0) abort();
}

int main(void) {
    for (int request = 1; request <= 40; request++) {
        serve();
        if (request % 20 == 0) raise(SIGUSR2);
    }
}
