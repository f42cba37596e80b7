// Decodes a stream of messages. One in two hundred has a bad checksum, and that early return
// loses the copy of its payload.
// holder: none
#include <stdlib.h>
#include <string.h>

unsigned char *volatile current_payload;

__attribute__((noinline)) static int decode(const unsigned char *wire, size_t size, int expected) {
    unsigned char *payload = malloc(size);
    memcpy(payload, wire, size);
    current_payload = payload;
    int checksum = 0;
    for (size_t i = 0; i < size; i += 64) checksum += payload[i];
    current_payload = NULL;
    if (checksum != expected) return -1;
    free(payload);
    return 0;
}

int main(void) {
    unsigned char wire[1024] = {0};
    unsigned seed = 5;
    int rejected = 0;
    for (int message = 0; message < 100000; message++) {
        seed = seed * 1664525 + 1013904223;
        wire[64] = (seed >> 12) % 200 == 0;
        rejected += decode(wire, 256 + (seed >> 20) % 768, 0) != 0;
    }
    return rejected == 0;
}
