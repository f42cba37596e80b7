// Writes beside a block, or to a freed one, are errors that name the block.
//
// $ gcc -g -O0 -w $SOURCE -o app
// $ for size in 1 24 40 1000 3000 20000 500000; do for end in free keep; do report-cli gate -- ./app $size $size $end 2>&1 | grep -q "error: Heap buffer overrun" || { echo $size $end; exit 9; }; done; done
// $ report-cli run -- ./app 40 41 free
//   has (?s)Heap buffer overrun.* 1 bytes after a block of size 40 alloc'd.*acquire
//   has ERROR SUMMARY: 1 errors
// $ report-cli gate -- ./app 40 -1 free
//   status 1
//   has Heap buffer underrun
// $ report-cli gate -- ./app 40 0 before
//   status 1
//   has (?s)after free.*acquire
//
// The last byte is the program's own, and so is all that `malloc_usable_size` promises.
// $ for size in 1 24 40 1000 3000 20000 500000; do for end in free keep measure; do report-cli gate -- ./app $size $((size - 1)) $end || exit; done; done
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

char *kept;

static char *acquire(size_t size) { return malloc(size); }

int main(int count, char **arguments) {
    const char *end = arguments[3];
    kept = acquire(atoi(arguments[1]));
    if (!strcmp(end, "before"))
        free(kept);
    if (!strcmp(end, "measure"))
        memset(kept, 'x', malloc_usable_size(kept));
    kept[atoi(arguments[2])] = 'x';
    if (!strcmp(end, "free") || !strcmp(end, "measure"))
        free(kept);
}
