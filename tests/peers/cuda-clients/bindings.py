"""Frees ten device buffers through NVIDIA's cuda-bindings, and leaks two."""

from cuda.bindings import driver


def call(name: str, *arguments: object) -> object:
    status, *results = getattr(driver, name)(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, (name, status)
    return results[0] if results else None


call("cuInit", 0)
device = call("cuDeviceGet", 0)
call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", device))
stream = call("cuStreamCreate", 0)
for _ in range(5):
    call("cuMemFree", call("cuMemAlloc", 1000))
    call("cuMemFreeAsync", call("cuMemAllocAsync", 1000, stream), stream)
call("cuMemAlloc", 31_001)
call("cuMemAllocAsync", 32_002, stream)
call("cuMemFreeHost", call("cuMemHostAlloc", 64, 0))
call("cuStreamDestroy", stream)
call("cuDevicePrimaryCtxRelease", device)
