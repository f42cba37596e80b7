// The stand-in driver's API, for test programs in C or C++. Functions go by their real symbols,
// such as cuMemAlloc_v2 and cuMemAllocAsync_ptsz.
#pragma once

#include "stand_in_cuda_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*CUhostFn)(void *);
typedef void (*CUstreamCallback)(CUstream, CUresult, void *);

#define ENTRY(symbol, version, parameters) CUresult symbol parameters;
#define TWINNED(symbol, version, suffix, count, parameters) \
    CUresult symbol parameters;                             \
    CUresult symbol##suffix parameters;
#include "stand_in_cuda_entries.h"
#undef ENTRY
#undef TWINNED

// The rest is the stand-in's own.

// Launches a kernel that writes `size` bytes at `address`, inside an allocation or not. It runs in
// stream order. If the device has no memory there, every later call in the context fails with
// CUDA_ERROR_ILLEGAL_ADDRESS.
CUresult standInLaunchWrite(CUdeviceptr address, const void *bytes, size_t size, CUstream);

// From now on the current context's calls fail with `error`, as they do after a fault.
CUresult standInBreakContext(CUresult error);

// Reads device memory as it is now, allocated or not, without waiting for any stream.
CUresult standInPeek(void *bytes, CUdeviceptr address, size_t size);

// How many addresses, of any kind of memory, are allocated or mapped now.
size_t standInLiveAllocations(void);

// From now on, a call first gives its function's name to `observer`, on the calling thread and
// outside the driver's lock. So a test can hold one thread there while another goes on.
void standInBeforeCall(void (*observer)(const char *function));

#ifdef __cplusplus
}
#endif
