// All that a lost block holds is in its finding, and a suppression of the root hides it too.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli gate --sarif=a.sarif -- ./app
//   status 1
//   findings 2
//   has :\d+: error: 32,752 \(16 direct, 32,736 indirect\) bytes .* in main\n +\d+ \| sink = build\(10\)
//   has Joined with 2,046 other stacks
//   lines 20
// $ test $(wc -c < a.sarif) -lt 20000
// $ report-cli run --format=brief -- ./app
//   findings 2
// $ report-cli gate --write-baseline=known -- ./app
//   has with 2 entries
// $ echo leak:small_tree > lsan.supp
// $ report-cli gate --suppressions=lsan.supp -- ./app
//   status 1
//   findings 1
// $ report-cli gate -- ./app free
#include <stdlib.h>

struct node { struct node *children[2]; } *volatile sink;

__attribute__((noipa)) static struct node *build(int height) {
    struct node *node = calloc(1, sizeof *node);
    if (height) {
        node->children[0] = build(height - 1);
        node->children[1] = build(height - 1);
    }
    return node;
}

static void destroy(struct node *node) {
    if (node)
        destroy(node->children[0]), destroy(node->children[1]), free(node);
}

__attribute__((noipa)) static void small_tree(int frees) {
    sink = build(2);
    destroy(frees ? sink : NULL);
}

int main(int count, char **arguments) {
    small_tree(count > 1);
    sink = build(10);
    destroy(count > 1 ? sink : NULL);
    sink = NULL;
}
