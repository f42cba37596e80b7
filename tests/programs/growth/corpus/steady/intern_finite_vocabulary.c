// Interns the tag names of a long token stream. There are only 800 names, so the table stops
// growing once each has been seen.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct atom { struct atom *next; long uses; char name[]; };
static struct atom *atoms[256];

static struct atom *intern(const char *name) {
    unsigned hash = 0;
    for (const char *at = name; *at; at++) hash = hash * 31 + *at;
    struct atom **bucket = &atoms[hash % 256];
    for (struct atom *atom = *bucket; atom; atom = atom->next)
        if (strcmp(atom->name, name) == 0) return atom;
    struct atom *atom = calloc(1, sizeof *atom + strlen(name) + 1);
    strcpy(atom->name, name);
    atom->next = *bucket;
    return *bucket = atom;
}

int main(void) {
    unsigned seed = 23;
    for (int i = 0; i < 150000; i++) {
        char text[32];
        seed = seed * 1664525 + 1013904223;
        snprintf(text, sizeof text, "element-%u", (seed >> 10) % 800);
        char *token = strdup(text);
        intern(token)->uses++;
        free(token);
    }
    return 0;
}
