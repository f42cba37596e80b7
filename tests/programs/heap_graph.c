// Builds the heap that the file named by its argument describes, one step a line:
//
//   block SIZE            allocates the next block
//   link FROM WORD TO AT  stores the address of byte AT of block TO in a word of block FROM
//   root PLACE WORD TO AT the same in a static array (0), thread-local one (1) or mapping (2)
//   free BLOCK
#include "case.h"

enum { BLOCKS = 64, ROOT_WORDS = 8 };

static char *volatile statics[ROOT_WORDS];
static __thread char *volatile thread_locals[ROOT_WORDS];
static char *volatile blocks[BLOCKS];
static const char *path;

// Each number takes a path of its own to malloc, so that each block gets a record of its own.
FRAME char *allocate(unsigned bits, size_t size) {
    char *pointer;
    if (bits == 1) {
        pointer = block(size);
    } else if (bits & 1) {
        pointer = allocate(bits >> 1, size);
        __asm__ volatile("# odd");
    } else {
        pointer = allocate(bits >> 1, size);
        __asm__ volatile("# even");
    }
    return pointer;
}

static void build(void) {
    char *volatile *places[] = {statics, thread_locals, map_anonymous(PAGE, MAP_PRIVATE)};
    FILE *steps = fopen(path, "r");
    CHECK(steps != NULL);
    char line[64];
    size_t count = 0, from, word, to, at;
    while (fgets(line, sizeof line, steps)) {
        if (sscanf(line, "block %zu", &at) == 1) {
            blocks[count] = allocate(BLOCKS + count, at);
            count++;
        } else if (sscanf(line, "link %zu %zu %zu %zu", &from, &word, &to, &at) == 4) {
            ((char *volatile *)blocks[from])[word] = blocks[to] + at;
        } else if (sscanf(line, "root %zu %zu %zu %zu", &from, &word, &to, &at) == 4) {
            places[from][word] = blocks[to] + at;
        } else {
            CHECK(sscanf(line, "free %zu", &from) == 1);
            free(blocks[from]);
        }
    }
    fclose(steps);
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    path = argv[1];
    run(build);
    return 0;
}
