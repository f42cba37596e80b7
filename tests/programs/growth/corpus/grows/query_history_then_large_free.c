// Answers queries from a 32 MB index and remembers the text of every one. Freeing the index at
// the end shrinks the heap, but the history grew all along and is still there.
// holder: history
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 8 << 20 };
struct { char **lines; size_t count; } history;

static void remember(const char *query) {
    if (history.count % 64 == 0)
        history.lines = realloc(history.lines, (history.count + 64) * sizeof *history.lines);
    history.lines[history.count++] = strdup(query);
}

int main(void) {
    unsigned *hits = calloc(SLOTS, sizeof *hits), seed = 16, repeats = 0;
    for (int i = 0; i < 6000; i++) {
        char query[80];
        seed = seed * 1664525 + 1013904223;
        snprintf(query, sizeof query, "select name, price from items where id = %u", seed >> 9);
        repeats += hits[seed >> 9]++;
        remember(query);
    }
    free(hits);
    return repeats > 6000;
}
