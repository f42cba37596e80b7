// Takes each frame's draw commands from an arena. The next frame starts by releasing every
// chunk but one, so the arena never holds more than a frame's worth.
#include <stdlib.h>
#include <string.h>

struct chunk { struct chunk *previous; size_t used; char bytes[16384]; };
struct chunk *frame_arena;

static void *arena_take(size_t size) {
    if (!frame_arena || frame_arena->used + size > sizeof frame_arena->bytes) {
        struct chunk *chunk = malloc(sizeof *chunk);
        chunk->previous = frame_arena;
        chunk->used = 0;
        frame_arena = chunk;
    }
    frame_arena->used += size;
    return frame_arena->bytes + frame_arena->used - size;
}

static void arena_reset(void) {
    while (frame_arena && frame_arena->previous) {
        struct chunk *previous = frame_arena->previous;
        free(frame_arena);
        frame_arena = previous;
    }
    if (frame_arena) frame_arena->used = 0;
}

int main(void) {
    unsigned seed = 38;
    for (int frame = 0; frame < 600; frame++) {
        arena_reset();
        seed = seed * 1664525 + 1013904223;
        for (unsigned left = 500 + (seed >> 21); left; left--) memset(arena_take(96), frame, 96);
    }
    return 0;
}
