// Does what each argument says: `first=40` loses 40 bytes in the function `first`.
// Options, such as a test framework takes, are ignored.
#include "case.h"

static size_t size;
static void *volatile kept;

FRAME void *checked_alloc(void) { return block(size); } // @wrapper

FRAME void first(void) { block(size); } // @first

FRAME void second(void) { block(size); }

FRAME void wrapped_one(void) { opaque(checked_alloc()); }

FRAME void wrapped_two(void) { opaque(checked_alloc()); }

FRAME void copied(void) { opaque(strdup(opaque("text"))); } // @copied

FRAME void chain(void) { block_holding(16, block(size)); }

FRAME void interior(void) { kept = (char *)block(size) + 1; }

FRAME void reachable(void) { kept = block(size); }

FRAME void quit(void) { exit(size); }

FRAME void die(void) { raise(size); }

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*act)(void);
    } acts[] = {{"first", first},         {"second", second},   {"wrapped_one", wrapped_one},
                {"wrapped_two", wrapped_two}, {"copied", copied},   {"chain", chain},
                {"interior", interior},   {"reachable", reachable}, {"exit", quit},
                {"signal", die}};
    for (int i = 1; i < count; i++) {
        if (arguments[i][0] == '-')
            continue;
        size_t length = strcspn(arguments[i], "="), known = 0;
        size = atol(arguments[i] + length + 1);
        while (strncmp(acts[known].name, arguments[i], length) != 0)
            CHECK(++known < sizeof acts / sizeof *acts);
        run(acts[known].act);
    }
    return 0;
}
