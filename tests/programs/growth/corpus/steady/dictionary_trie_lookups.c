// Loads 3,000 words into a trie and then spell-checks a long text against it. Nearly all of the
// run is look-ups, which allocate nothing.
#include <stdlib.h>

struct trie { struct trie *children[26]; int is_word; };
static struct trie dictionary;

static struct trie *walk(unsigned word, int create) {
    struct trie *node = &dictionary;
    for (unsigned letters = word * 2654435761u; letters && node; letters /= 26) {
        struct trie **child = &node->children[letters % 26];
        if (!*child && create) *child = calloc(1, sizeof **child);
        node = *child;
    }
    return node;
}

int main(void) {
    for (unsigned word = 1; word <= 3000; word++) walk(word, 1)->is_word = 1;
    unsigned seed = 37, misspelt = 0;
    for (int i = 0; i < 1500000; i++) {
        seed = seed * 1664525 + 1013904223;
        struct trie *node = walk(1 + (seed >> 8) % 3100, 0);
        misspelt += !node || !node->is_word;
    }
    return misspelt == 0;
}
