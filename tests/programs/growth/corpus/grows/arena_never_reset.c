// Evaluates one expression after another, taking the tree nodes from an arena. The arena is
// never reset, so it gains a chunk every few hundred expressions.
// holder: node_arena
#include <stdlib.h>

struct node { struct node *left, *right; long value; };
struct chunk { struct chunk *previous; size_t used; struct node nodes[4096]; };
static struct chunk *node_arena;

static struct node *new_node(struct node *left, struct node *right, long value) {
    if (!node_arena || node_arena->used == 4096) {
        struct chunk *chunk = malloc(sizeof *chunk);
        chunk->previous = node_arena;
        chunk->used = 0;
        node_arena = chunk;
    }
    struct node *node = &node_arena->nodes[node_arena->used++];
    *node = (struct node){left, right, value};
    return node;
}

static struct node *parse(int depth, long value) {
    if (depth == 0) return new_node(NULL, NULL, value);
    return new_node(parse(depth - 1, value + 1), parse(depth - 1, value + 2), 0);
}

static long evaluate(const struct node *node) {
    return node->left ? evaluate(node->left) + evaluate(node->right) : node->value;
}

int main(void) {
    long total = 0;
    for (int i = 0; i < 20000; i++) total += evaluate(parse(1 + i % 4, i));
    return total == 0;
}
