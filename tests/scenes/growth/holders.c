// Two variables that one stack fills are two findings, and two ends of one list are one. What nothing
// holds is reported once, as a leak.
//
// $ gcc -g -O0 $SOURCE -o app
// $ report-cli gate --fail-on-growth -- ./app
//   status 1
//   findings 4
//   has error: global evens keeps growing, by 64 bytes with each of 100 steps
//   has error: global odds keeps growing
//   has error: global (head|tail) keeps growing, by 48 bytes with each of 200 steps
//   has error: 4,800 bytes in 200 blocks are definitely lost
//   lacks nothing holds
// $ report-cli run --growth -- ./app 2>&1 | sed -n '/GROWTH SUMMARY/,$p'
//   has some of the leaks above keep growing
//   has Holder 3 of 3
//   lacks \blose\b
// $ report-cli gate --fail-on-growth --errors-for-leak-kinds=none -- ./app
//   status 1
//   has error: memory that nothing holds keeps growing
// $ echo leak:push > known.supp; report-cli gate --fail-on-growth --suppressions=known.supp -- ./app
//   status 1
//   findings 2
#include <stdlib.h>

struct item { struct item *next; char bytes[56]; } *evens, *odds;
struct node { struct node *next, *previous; char bytes[32]; } *head, *tail;

static void push(struct item **list) {
    struct item *item = calloc(1, sizeof *item);
    item->next = *list;
    *list = item;
}

static void append(void) {
    struct node *node = calloc(1, sizeof *node);
    node->previous = tail;
    *(tail ? &tail->next : &head) = node;
    tail = node;
}

static void lose(void) {
    void *volatile block = malloc(24);
    block = NULL;
    (void)block;
}

int main(void) {
    for (int round = 0; round < 200; round++) {
        lose();
        push(round % 2 ? &odds : &evens);
        append();
        free(malloc(100));
    }
}
