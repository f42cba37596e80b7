// A renderer draws into a fixed 96 MB buffer and keeps a small record of every frame. The
// records are under one percent of the heap, but they never stop coming.
// holder: frame_history
#include <stdlib.h>
#include <string.h>

enum { VIDEO_BYTES = 96 << 20, TILE_BYTES = 4096 };
struct frame_record { struct frame_record *older; int number; float timings[28]; };

unsigned char *video_memory;
struct frame_record *frame_history;

static void draw_frame(int number) {
    memset(video_memory + (size_t)number * TILE_BYTES % VIDEO_BYTES, number, TILE_BYTES);
    struct frame_record *record = calloc(1, sizeof *record);
    record->number = number;
    record->older = frame_history;
    frame_history = record;
}

int main(void) {
    video_memory = malloc(VIDEO_BYTES);
    if (!video_memory) return 1;
    for (int number = 0; number < 5000; number++) draw_frame(number);
    return 0;
}
