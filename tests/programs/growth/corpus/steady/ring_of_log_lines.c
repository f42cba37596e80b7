// Keeps the last 2,048 log lines for a crash report. Each new line replaces the oldest, so only
// their lengths vary once the ring is full.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *recent_lines[2048];
static size_t written;

static void log_line(const char *line) {
    char **slot = &recent_lines[written++ % 2048];
    free(*slot);
    *slot = strdup(line);
}

int main(void) {
    unsigned seed = 22;
    for (int job = 0; job < 50000; job++) {
        char line[160];
        seed = seed * 1664525 + 1013904223;
        snprintf(line, sizeof line, "job %d finished %*s", job, (int)(seed >> 26), "ok");
        log_line(line);
    }
    return 0;
}
