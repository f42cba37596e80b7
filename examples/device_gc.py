#!/usr/bin/env python3
"""A front end whose garbage collector releases device buffers when leakshim asks.

    report-cli run -- python3 examples/device_gc.py

To Python a tensor is a few dozen bytes, so its collector sees no reason to run while the device
fills up with unreachable ones. Without leakshim this program runs a device of 2 GiB out of memory.
"""

import ctypes
import gc
import sys
from ctypes import POINTER, byref, c_int, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
LEAKSHIM_DEVICE = 1
REASONS = {1: "above the soft maximum", 2: "an allocation failed"}

cuda = ctypes.CDLL("libcuda.so.1")
process = ctypes.CDLL(None)


class Pressure(ctypes.Structure):
    _fields_ = [
        ("reason", c_int),
        ("space", c_int),
        ("wanted", c_size_t),
        ("live", c_size_t),
        ("soft_max", c_size_t),
    ]


def check(status: int) -> None:
    if status != 0:
        sys.exit(f"CUDA error {status}")


class Tensor:
    def __init__(self, size: int) -> None:
        self.address = c_uint64()
        check(cuda.cuMemAlloc_v2(byref(self.address), c_size_t(size)))
        # A cycle, such as an autograd graph has, keeps reference counting from freeing it.
        self.graph = [self]

    def __del__(self) -> None:
        if self.address:
            cuda.cuMemFree_v2(self.address)


# The shim keeps only the C pointer, so this object must live for as long as it is the handler.
@ctypes.CFUNCTYPE(None, POINTER(Pressure), c_void_p)  # type: ignore[untyped-decorator]
def collect(pressure: "ctypes._Pointer[Pressure]", _data: int | None) -> None:
    gc.collect()
    print(f"collected: {REASONS[pressure[0].reason]}, at {pressure[0].live // MIB} MiB")


def set_gc_handler(handler: object) -> None:
    if hasattr(process, "leakshim_v1_set_gc_handler"):
        process.leakshim_v1_set_gc_handler(handler, None)


def main() -> None:
    context = c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    set_gc_handler(collect)
    try:
        for _ in range(40):
            Tensor(64 * MIB)
    finally:
        set_gc_handler(None)
        gc.collect()
        check(cuda.cuDevicePrimaryCtxRelease_v2(0))
    print("finished")


if __name__ == "__main__":
    main()
