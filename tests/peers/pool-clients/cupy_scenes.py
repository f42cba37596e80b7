"""Plays the scene that its argument names on CuPy's default pool, over the mock runtime."""

import ctypes
import sys
import threading
from collections.abc import Callable

from cuda.bindings import cyruntime

# CuPy takes the runtime's functions from these capsules as it is imported.
mock, api = ctypes.CDLL("libcudart.so.12"), ctypes.pythonapi
for name, capsule in cyruntime.__pyx_capi__.items():
    if hasattr(mock, name):
        api.PyCapsule_SetPointer(ctypes.py_object(capsule), getattr(mock, name))

import cupy  # noqa: E402

MIB = 1 << 20
history: list[object] = []


def forget(array: object) -> None:
    """What an extension does that forgets to give a reference back."""
    api.Py_IncRef(ctypes.py_object(array))


def lost() -> None:
    forget(cupy.empty(4096, "uint8"))  # @lost
    history.append(cupy.empty(8192, "uint8"))


def freed() -> None:
    cupy.empty(4096, "uint8")
    history.append(cupy.empty(8192, "uint8"))


def train(kept: int) -> None:
    for _ in range(200):
        activations = cupy.empty(5 * MIB, "uint8")
        history.append(cupy.empty(MIB, "uint8"))  # @loss
        del history[:-kept], activations


def growing() -> None:
    train(1000)


def steady() -> None:
    train(4)


def on_thread(work: Callable[[], None]) -> None:
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def lost_on_thread() -> None:
    on_thread(lost)


def freed_on_thread() -> None:
    freed()
    on_thread(history.clear)


def freed_unseen() -> None:
    """The thread drops CuPy's hooks before it drops the array."""
    local = threading.local()
    on_thread(lambda: setattr(local, "array", cupy.empty(4096, "uint8")))


def kept_by_cycle() -> None:
    history.extend([history, cupy.empty(4096, "uint8")])


def out_of_memory() -> None:
    try:
        while True:
            history.append(cupy.empty(100 * MIB, "uint8"))
    except MemoryError:
        history.clear()


if hasattr(api, "leakshim_v1_warm_up_done"):
    api.leakshim_v1_warm_up_done()
globals()[sys.argv[1]]()
pool = cupy.get_default_memory_pool()
print(f"the pool has {pool.used_bytes()} bytes in arrays, of {pool.total_bytes()}")
