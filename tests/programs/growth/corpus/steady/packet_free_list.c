// Handles bursts of up to 64 packets and recycles them through a free list. The list never
// holds more than the largest burst needed.
#include <stdlib.h>
#include <string.h>

struct packet { struct packet *next; unsigned char bytes[1500]; };
static struct packet *spare;

static struct packet *take_packet(void) {
    struct packet *packet = spare;
    if (!packet) return malloc(sizeof *packet);
    spare = packet->next;
    return packet;
}

int main(void) {
    unsigned seed = 25, checksum = 0;
    for (int burst = 0; burst < 10000; burst++) {
        struct packet *batch[64];
        seed = seed * 1664525 + 1013904223;
        int count = 1 + (seed >> 26);
        for (int i = 0; i < count; i++) {
            batch[i] = take_packet();
            memset(batch[i]->bytes, i, sizeof batch[i]->bytes);
        }
        for (int i = 0; i < count; i++) {
            checksum += batch[i]->bytes[burst % 1500];
            batch[i]->next = spare;
            spare = batch[i];
        }
    }
    return checksum == 0;
}
