// A known leak does not excuse a second caller, however far out, even if it leaves no frame.
//
// $ gcc -g -O2 $SOURCE -o app
// $ report-cli gate --write-baseline=known -- ./app old
// $ report-cli gate --baseline=known -- sh -c './app old 1; ./app old 2'
//   lacks gone
// $ report-cli gate --baseline=known -- sh -c './app old; ./app new'
//   status 1
//   findings 1
//   has Run as: ./app new
//   has 1 in the baseline
// $ report-cli gate --baseline=known -- ./app new
//   status 1
// $ gcc -g -O0 $SOURCE -o app
// $ report-cli gate --baseline=known -- ./app old
//   lacks gone
// $ report-cli gate --baseline=known -- ./app new
//   status 1
//   has by new_test
#include <stdlib.h>

#define STEP(name, next) __attribute__((noipa)) void name(void) { next; sink = NULL; }

void *volatile sink;
STEP(store, sink = malloc(24))
STEP(insert, store())
STEP(update, insert())
STEP(commit, update())
__attribute__((noipa)) void old_test(void) { commit(); }
__attribute__((noipa)) void new_test(void) { commit(); }

int main(int count, char **arguments) {
    if (count > 1 && arguments[1][0] == 'o')
        old_test();
    else
        new_test();
    sink = NULL;
}
