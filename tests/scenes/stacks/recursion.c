// A recursive builder has 262,143 paths to one allocation. They are folded, but each test keeps its
// own record, and what was written for the whole stacks still matches.
//
// $ gcc -g -O1 $SOURCE -o app
// $ LD_PRELOAD=$SHIM ./app 17 kept && test $(wc -c < dump.json) -lt 1000000
// $ report-cli gate dump.json
// $ report-cli run -- ./app 17 lost
//   has definitely lost: 48 bytes in 2 blocks
//   has (?s)(?=.*\(recursion\)\n[^\n]*first_test)(?=.*\(recursion\)\n[^\n]*second_test)
// $ report-cli gate -- ./app 17 lost
//   status 1
//   findings 1
//   has by more recursive calls\n +by (first|second)_test
// $ printf '{\nknown\nMemcheck:Leak\nfun:calloc\nfun:build\nfun:build\nfun:build\nfun:build\n...\nfun:first_test\nfun:main\n}\n' > known.supp
// $ report-cli gate --suppressions=known.supp -- ./app 17 lost
//   status 1
//   findings 1
//   lacks first_test
// $ report-cli run --gen-suppressions=all -- ./app 17 lost 2>&1 | sed -n '/^{/,/^}/p' > all.supp
// $ report-cli gate --suppressions=all.supp -- ./app 17 lost
//
// The reference unwinder folds nothing.
// $ LEAKSHIM_UNWIND=reference report-cli gate --write-baseline=known -- ./app 13 lost
// $ report-cli gate --baseline=known -- ./app 13 lost
#include <stdlib.h>
#include <string.h>

struct node { struct node *children[2]; char *label; } *volatile roots[2];

static int is_lost, leaves;

__attribute__((noipa)) static struct node *build(int height) {
    struct node *node = calloc(1, sizeof *node);
    if (height) {
        node->children[0] = build(height - 1);
        node->children[1] = build(height - 1);
    }
    // The very last leaf is dropped.
    return !height && --leaves == 0 && is_lost ? NULL : node;
}

__attribute__((noipa)) static void first_test(int height) {
    leaves = 1 << height;
    roots[0] = build(height);
}

__attribute__((noipa)) static void second_test(int height) {
    leaves = 1 << height;
    roots[1] = build(height);
}

int main(int count, char **arguments) {
    is_lost = !strcmp(arguments[2], "lost");
    first_test(atoi(arguments[1]));
    second_test(atoi(arguments[1]));
    return 0;
}
