// A ring of counted references is called a cycle. A doubly linked list is not.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli gate -- ./app
//   status 1
//   findings 1
//   has A cycle: .*\n    made in main \(ring.c:\d+\)\n    made in main .*\n    made in main
// $ report-cli gate -- ./app list
//   status 1
//   findings 1
//   lacks cycle
#include <stdlib.h>

struct object { struct object *volatile next, *volatile previous; };

int main(int count, char **arguments) {
    struct object *first = calloc(1, sizeof *first);
    struct object *second = calloc(1, sizeof *second);
    struct object *third = calloc(1, sizeof *third);
    first->next = second, second->next = third;
    if (count > 1)
        third->previous = second, second->previous = first;
    else
        third->next = first;
    __asm__ volatile("" : : "r"(first) : "memory");
}
