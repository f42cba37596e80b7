// Threads that ended and were never joined or detached, and none of the others.
//
// $ gcc -g -O1 -pthread $SOURCE -o app
// $ report-cli run --error-exitcode=9 -- ./app
//   has THREAD SUMMARY:\n.*never joined: 23 threads\n.*still running: 1 threads
//   has 20 threads ended and were never joined or detached.*\n.* pthread_create .*\n.* start_worker \(
//   has Their stacks take 2[12],\d{3},\d{3} bytes of address space, of which [\d,]{6,9} are in use
//   has 3 threads ended.*\n.* thrd_create .*\n.* start_c11 \(
//   lacks no leaks are possible
// $ report-cli gate -- ./app
//   has note: 20 threads
//   has PASSED
// $ report-cli gate --fail-on=threads -- ./app
//   status 1
//   findings 2
// $ report-cli gate --fail-on=threads --max-threads=23 -- ./app
// $ report-cli run --fail-on=threads --error-exitcode=9 -- ./app clean
//   lacks THREAD
#include <dirent.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#define APART __attribute__((noipa)) static
static int is_clean;

static void *work(void *unused) { return unused; }
static int work_in_c11(void *unused) { return 0; }
static void *detach_itself(void *unused) { return pthread_detach(pthread_self()), unused; }
static void *wait_for_ever(void *unused) { return pause(), unused; }

APART void start_worker(int number) {
    pthread_t worker;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 20);
    pthread_create(&worker, &small, work, NULL);
    if (is_clean) number % 2 ? pthread_join(worker, NULL) : pthread_detach(worker);
}

APART void start_c11(void) {
    thrd_t worker;
    thrd_create(&worker, work_in_c11, NULL);
    if (is_clean) thrd_join(worker, NULL);
}

int main(int argc, char **argv) {
    is_clean = argc > 1;
    pthread_t other;
    pthread_create(&other, NULL, wait_for_ever, NULL);
    for (int i = 0; i < 20; i++) start_worker(i);
    for (volatile int i = 0; i < 3; i++) start_c11();
    pthread_create(&other, NULL, detach_itself, NULL);
    // The folder has two links of its own, and one for each thread.
    for (struct stat tasks; !stat("/proc/self/task", &tasks) && tasks.st_nlink > 4;) usleep(1000);
    // A child has none of its parent's threads, and is not to blame for them.
    if (fork() == 0) _exit(0);
    wait(NULL);
}
