// Drops duplicate messages by remembering every id in a chained hash table. Ids never expire,
// so the table keeps gaining entries and rehashing.
// holder: seen
#include <stdlib.h>

struct entry { struct entry *next; unsigned long id; };
static struct { struct entry **buckets; size_t size, count; } seen;

static void rehash(size_t size) {
    struct entry **buckets = calloc(size, sizeof *buckets);
    for (size_t i = 0; i < seen.size; i++)
        for (struct entry *entry = seen.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->id % size];
            buckets[entry->id % size] = entry;
        }
    free(seen.buckets);
    seen.buckets = buckets;
    seen.size = size;
}

static int is_duplicate(unsigned long id) {
    if (seen.count >= seen.size) rehash(2 * seen.size + 17);
    struct entry **bucket = &seen.buckets[id % seen.size];
    for (struct entry *entry = *bucket; entry; entry = entry->next)
        if (entry->id == id) return 1;
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){*bucket, id};
    *bucket = entry;
    seen.count++;
    return 0;
}

int main(void) {
    int dropped = 0;
    for (unsigned long i = 1; i <= 120000; i++)
        dropped += is_duplicate((i % 10 ? i : i - 3) * 2654435761u);
    return dropped != 12000;
}
