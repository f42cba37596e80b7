// A batch job: it reads its records, sorts them, prints the first and frees everything.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *read_record(void) {
    static unsigned seed = 31, remaining = 30000;
    if (remaining-- == 0) return NULL;
    char line[48];
    seed = seed * 1664525 + 1013904223;
    snprintf(line, sizeof line, "%08x,invoice,%u", seed, remaining);
    return strdup(line);
}

static int compare(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

int main(void) {
    size_t count = 0, capacity = 16;
    char **records = malloc(capacity * sizeof *records);
    for (char *record; (record = read_record());) {
        if (count == capacity) records = realloc(records, (capacity *= 2) * sizeof *records);
        records[count++] = record;
    }
    qsort(records, count, sizeof *records, compare);
    if (count) puts(records[0]);
    for (size_t i = 0; i < count; i++) free(records[i]);
    free(records);
    return 0;
}
