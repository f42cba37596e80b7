// Escapes messages in a scratch buffer that is enlarged to fit the longest so far. Messages are
// at most 8 KB, so the buffer settles after a few enlargements.
#include <stdlib.h>

static char *scratch;
static size_t scratch_size;

static const char *escape(size_t length, unsigned seed) {
    if (2 * length + 1 > scratch_size) {
        scratch_size = 2 * length + 1;
        scratch = realloc(scratch, scratch_size);
    }
    char *out = scratch;
    for (size_t i = 0; i < length; i++) {
        char letter = ' ' + (seed + i) % 64;
        if (letter == '"') *out++ = '\\';
        *out++ = letter;
    }
    *out = 0;
    return scratch;
}

int main(void) {
    unsigned seed = 27, checksum = 0;
    for (int message = 0; message < 4000; message++) {
        seed = seed * 1664525 + 1013904223;
        checksum += escape(1 + (seed >> 19), seed)[0];
    }
    return checksum == 0;
}
