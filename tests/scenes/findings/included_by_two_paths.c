// One line is one finding, by whichever relative path each program included its file.
//
// $ mkdir tests && cp $SOURCE lib.c && echo '#include "../lib.c"' > tests/unit.c
// $ gcc -g -O1 lib.c -o app && gcc -g -O1 tests/unit.c -o unit
// $ report-cli gate -- sh -c './app && ./unit'
//   status 1
//   findings 1
//   has ^lib.c:\d+: error: 80 bytes in 2 blocks
// $ gcc -g -O1 -DFIXED lib.c -o app && gcc -g -O1 -DFIXED tests/unit.c -o unit
// $ report-cli gate -- sh -c './app && ./unit'
#include <stdlib.h>

void *volatile latest;

int main(void) {
    latest = malloc(40);
#ifdef FIXED
    free(latest);
#endif
    latest = NULL;
}
