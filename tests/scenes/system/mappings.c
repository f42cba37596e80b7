// A mapping gets the four kinds, in whatever pieces it is unmapped. Its leaks are notes until
// --fail-on names them.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli run --error-exitcode=9 --show-leak-kinds=all -- ./app
//   has MAPPING SUMMARY:
//   has 6,553,600 bytes in 50 mappings are definitely lost.*\n.* mmap .*\n.*\n.* forgets \(
//   has 196,608 bytes in 2 mappings are definitely lost.*\n.*\n.*\n.* punches_a_hole \(
//   has 1,048,576 bytes in 1 mappings are definitely lost.*\n.* mremap .*\n.* enlarges \(
//   has 65,536 bytes in 1 mappings are indirectly lost.*\n(.*\n){2}.* chains \(.*\n.*\n.*Held only by a lost block
//   has 327,680 bytes in 1 mappings are possibly lost
//   has 393,216 bytes in 1 mappings are still reachable
//   has 458,752 bytes in 1 mappings are still reachable
//   has ERROR SUMMARY: 0 errors
//   lacks no leaks are possible
// $ report-cli gate --fail-on-growth -- ./app
//   has note: 6,553,600 bytes in 50 mappings are definitely lost, in forgets
//   has PASSED
// $ report-cli run --fail-on=mappings --error-exitcode=9 -- ./app
//   status 9
// $ report-cli gate --fail-on=mappings -- ./app
//   status 1
//   findings 4
// $ report-cli gate --fail-on=mappings --write-baseline=known -- ./app && cat known
//   has ^mappings lost: 6553600 bytes in 50 
// $ report-cli gate --fail-on=mappings --baseline=known -- ./app
//   has 4 in the baseline
// $ report-cli gate --baseline=known -- ./app
//   lacks gone
// $ report-cli gate --format=sarif -- ./app
//   has "level":"note"
// $ report-cli gate --fail-on=mappings --gen-suppressions=all -- ./app 2>&1 | sed -n '/^{/,/^}/p' >app.supp
// $ report-cli gate --fail-on=mappings --suppressions=app.supp -- ./app
// $ report-cli run --format=xml -- ./app
//   lacks <error>
// $ report-cli run -- ./app clean
//   has no leaks are possible
//   lacks MAPPING
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noipa)) static
// A whole number of pages, whatever their size.
enum { UNIT = 64 << 10 };
static int is_clean;
char *volatile inside, *volatile after_guard, *volatile reserved;

APART char *map(int units) {
    return mmap(NULL, units * UNIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
APART void finish(char *start, int units) {
    if (is_clean) munmap(start, units * UNIT);
}

APART void forgets(void) { finish(map(2), 2); }

APART void punches_a_hole(void) {
    char *start = map(4);
    munmap(start + UNIT, UNIT);
    finish(start, 4);
}

APART void enlarges(void) {
    char *start = map(1);
    if (mremap(start, UNIT, -UNIT, 0) != MAP_FAILED) abort();
    finish(mremap(start, UNIT, 16 * UNIT, MREMAP_MAYMOVE), 16);
}

APART void chains(void) {
    char **first = (char **)map(8);
    *first = map(1);
    finish(*first, 1);
    finish((char *)first, 8);
}

APART void keeps(void) {
    inside = map(5) + 100;
    finish(inside - 100, 5);
    after_guard = map(6) + UNIT;
    mprotect(after_guard - UNIT, UNIT, PROT_NONE);
    reserved = map(7);
    mmap(reserved + UNIT, UNIT, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    sigaltstack(&(stack_t){.ss_sp = map(3), .ss_size = 3 * UNIT}, NULL);
}

APART void scrub(void) {
    volatile char dead[4096];
    for (size_t i = 0; i < sizeof dead; i++) dead[i] = 0;
}

int main(int argc, char **argv) {
    is_clean = argc > 1;
    keeps();
    for (int i = 0; i < 50; i++) forgets();
    enlarges();
    chains();
    punches_a_hole();
    syscall(SYS_munmap, map(9), 9 * UNIT);
    scrub();
}
