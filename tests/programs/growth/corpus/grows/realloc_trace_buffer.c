// An interpreter appends every instruction it runs to one trace buffer. The buffer doubles
// whenever it fills and is never flushed.
// holder: trace
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct { char *text; size_t length, capacity; } trace;

static void trace_append(const char *line, size_t length) {
    if (trace.length + length > trace.capacity) {
        trace.capacity = trace.capacity ? 2 * trace.capacity : 256;
        trace.text = realloc(trace.text, trace.capacity);
        if (!trace.text) abort();
    }
    memcpy(trace.text + trace.length, line, length);
    trace.length += length;
}

int main(void) {
    unsigned accumulator = 1;
    for (int step = 0; step < 150000; step++) {
        char line[64];
        accumulator = step % 3 ? accumulator + step : accumulator * 7;
        trace_append(line, snprintf(line, sizeof line, "pc=%d acc=%u\n", step % 40, accumulator));
    }
    return trace.text[0] != 'p';
}
