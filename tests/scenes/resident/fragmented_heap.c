// Nothing leaks, but a few records keep 20 MB of freed nodes resident. The twin makes them first.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli run --resident --error-exitcode=1 -- ./app
//   has RESIDENT SUMMARY:\n.* resident: 2\d,\d{3},\d{3} bytes before exit handlers
//   has free in the heap: 20,\d{3},\d{3} bytes
//   has 20,\d{3},\d{3} free bytes are pinned by 22,400 bytes in 400 blocks\n.*calloc.*\n.*keep_record
//   has malloc_trim\(0\) would give back 1\d,\d{3},\d{3} bytes
// $ report-cli run --resident --format=json -- ./app
//   has "trimmable":1\d{7}\b
//   has "pinned":20\d{6}\b
// $ report-cli gate --resident -- ./app
//   has note: ./app \(\d+\) had [\d,]+ bytes resident: live blocks
//   has note: .* pinned by .* from keep_record
//   has PASSED: 0 findings
// $ mkdir dumps && LEAKSHIM_RESIDENT=1 report-cli run --out=dumps/ -- sh -c './app; ./app first'
//   has keep_record
// $ report-cli summarize dumps
//   has Command: ./app\n.*RESIDENT SUMMARY
//   has keep_record
// $ report-cli run --resident -- ./app first
//   has free in the heap: \d{1,3},\d{3} bytes
//   lacks pinned|malloc_trim
// $ report-cli run -- ./app
//   lacks RESIDENT
#include <stdlib.h>
#include <string.h>

enum { NODES = 40000, EVERY = 100 };
void *volatile nodes[NODES], *volatile records[NODES / EVERY];

__attribute__((noinline)) static void keep_record(int index) { records[index] = calloc(1, 56); }

// The figures are from before this.
static void free_records(void) {
    for (int i = 0; i < NODES / EVERY; i++) free(records[i]);
}

int main(int argc, char **argv) {
    int are_first = argc > 1;
    atexit(free_records);
    for (int i = 0; are_first && i < NODES / EVERY; i++) keep_record(i);
    for (int i = 0; i < NODES; i++) {
        nodes[i] = memset(malloc(500), 1, 500);
        if (!are_first && i % EVERY == EVERY - 1) keep_record(i / EVERY);
    }
    for (int i = 0; i < NODES; i++) free(nodes[i]), nodes[i] = NULL;
}
