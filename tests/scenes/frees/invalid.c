// A wrong free is an error with its stacks. The program then aborts, as it does natively.
//
// $ gcc -g -O0 -w $SOURCE -o app
// $ for size in 48 20000; do for a in auto system; do report-cli run --allocator=$a -- ./app twice $size 2>&1 | tr '\n' ' ' | grep -P "Invalid free.*second_free.* 0 bytes inside a block of size \S+ free'd.*first_free.*alloc'd.*acquire" >/dev/null || exit; done; done
// $ report-cli run -- ./app twice 48
//   status fails
//   has ERROR SUMMARY: 1 errors
//   lacks (?s)free'd.*\bmain\b.*alloc'd
// $ report-cli run --explain -- ./app twice 48
//   status fails
//   has (?s)free'd.*first_free.*\bmain\b.*alloc'd
// $ report-cli run -- ./app inside 48
//   status fails
//   has is 32 bytes inside a block of size 48 alloc'd
// $ report-cli run --allocator=system -- ./app inside 20000
//   status fails
//   has is 32 bytes inside a block of size 20,000 alloc'd
// $ report-cli run -- ./app local 48
//   status fails
//   has is on this thread's stack
// $ report-cli run -- ./app resize 48
//   status fails
//   has (?s)Invalid free.*: realloc .*first_free
//
// The shell drops the status of the first command in a pipe.
// $ for a in auto system; do for how in twice inside local static resize; do report-cli gate --allocator=$a -- sh -c "./app $how 48 | cat"; [ $? = 1 ] || exit 9; done; done
//   has error: Invalid free
// $ report-cli gate -- ./app once 48
//
// The stand-in carries on, as Valgrind does.
// $ for how in twice inside local static resize; do for size in 48 20000; do report-cli valgrind --error-exitcode=7 ./app $how $size | grep -q survived; [ "${PIPESTATUS[*]}" = "7 0" ] || exit 9; done; done
// $ report-cli valgrind --xml=yes --xml-fd=1 ./app twice 48
//   has <kind>InvalidFree</kind>
// $ report-cli valgrind --gen-suppressions=all ./app twice 48 2>&1 | sed -n '/^{/,/^}/p' | tee known.supp
//   has Memcheck:Free
// $ report-cli valgrind --error-exitcode=7 --suppressions=known.supp ./app twice 48
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *acquire(size_t size) { return malloc(size); }
static void first_free(char *block) { free(block); }
static void second_free(char *block) { free(block); }

int main(int count, char **arguments) {
    static _Alignas(16) char global[64];
    _Alignas(16) char local[64] = {0};
    const char *how = arguments[1];
    char *block = acquire(atoi(arguments[2]));
    if (!strcmp(how, "inside"))
        second_free(block + 32);
    first_free(block);
    if (!strcmp(how, "twice"))
        second_free(block);
    if (!strcmp(how, "local"))
        second_free(local + 16);
    if (!strcmp(how, "static"))
        second_free(global + 16);
    if (!strcmp(how, "resize"))
        free(realloc(block, 100));
    puts("survived");
}
