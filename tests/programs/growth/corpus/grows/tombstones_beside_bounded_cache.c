// A cache of 512 slots and a list of deleted keys get their records from the same function.
// The cache is bounded, but the tombstones are never compacted.
// holder: tombstones
#include <stdio.h>
#include <stdlib.h>

struct record { struct record *next; char key[24]; char value[96]; };
struct record *cache[512];
struct record *tombstones;

__attribute__((noinline)) static struct record *new_record(unsigned key) {
    struct record *record = calloc(1, sizeof *record);
    snprintf(record->key, sizeof record->key, "key-%u", key);
    return record;
}

static void apply(unsigned key, int deleting) {
    struct record *record = new_record(key);
    free(cache[key % 512]);
    cache[key % 512] = deleting ? NULL : record;
    if (deleting) {
        record->next = tombstones;
        tombstones = record;
    }
}

int main(void) {
    unsigned seed = 12;
    for (int i = 0; i < 60000; i++) {
        seed = seed * 1664525 + 1013904223;
        apply(seed >> 8, i % 16 == 0);
    }
    return 0;
}
