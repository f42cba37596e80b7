// Prints the nanoseconds that a device allocate/free pair takes, in the best of many short rounds.
#include <stand_in_cuda.h>
#include <stdio.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    enum { ROUNDS = 200, PAIRS = 2000, LIVE = 1000 };
    static CUdeviceptr live[LIVE];
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    double best = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int pair = 0; pair < PAIRS; pair++)
            if (cuMemFree_v2(live[pair % LIVE]) || cuMemAlloc_v2(&live[pair % LIVE], 4096))
                return 1;
        double each = (now() - start) / PAIRS;
        best = each < best ? each : best;
    }
    printf("%.0f\n", best);
}
