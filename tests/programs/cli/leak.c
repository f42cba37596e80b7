// Loses 40 bytes if its first argument is `leak`, and exits with its second.
#include "case.h"

FRAME void work(void) {
    lose(40); // @lost
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "leak") == 0)
        run(work);
    puts("ran");
    return argc > 2 ? atoi(argv[2]) : 0;
}
