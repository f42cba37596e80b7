// Mappings that a variable collects, or one that it enlarges, keep growing. That fails the gate only
// if --fail-on names them too.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli gate --fail-on-growth -- ./app
//   has note: global segments keeps growing, by 65,536 bytes of mapped memory with each of \d+ steps, in add_segment
//   has note: global journal keeps growing, to .* of mapped memory
//   lacks mappings of mapped
//   has PASSED
// $ report-cli gate --fail-on-growth --fail-on=mappings -- ./app
//   status 1
//   findings 2
// $ report-cli gate --fail-on-growth --fail-on=mappings -- ./app steady
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#define APART __attribute__((noipa)) static
enum { STEPS = 200, UNIT = 64 << 10 };
void *segments[STEPS], *journal, *volatile scratch;

APART void add_segment(int place) {
    if (segments[place]) munmap(segments[place], UNIT);
    segments[place] = mmap(NULL, UNIT, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char **argv) {
    journal = mmap(NULL, UNIT, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t step = 0, units = 1; step < STEPS; step++) {
        add_segment(argc > 1 ? step % 2 : step);
        size_t wanted = argc > 1 ? 1 + step % 2 : units + 1;
        journal = mremap(journal, units * UNIT, wanted * UNIT, MREMAP_MAYMOVE), units = wanted;
        free(scratch = malloc(100));
    }
}
