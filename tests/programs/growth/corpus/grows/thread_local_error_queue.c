// A library pushes each failure on a per-thread error queue. The caller checks only the return
// value and never clears the queue.
// holder: error_queue
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct error { struct error *earlier; char *message; };
_Thread_local struct error *error_queue;

static int verify_signature(int peer) {
    if (peer % 7 != 3) return 1;
    char message[80];
    snprintf(message, sizeof message, "peer %d: certificate has expired", peer);
    struct error *error = malloc(sizeof *error);
    error->message = strdup(message);
    error->earlier = error_queue;
    error_queue = error;
    return 0;
}

int main(void) {
    int accepted = 0;
    for (int peer = 0; peer < 50000; peer++) accepted += verify_signature(peer);
    return accepted == 0;
}
