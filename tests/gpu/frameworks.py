"""Usage: frameworks.py torch|cupy SCENE

The GPU check's scenes for a framework's pool. Every size is a multiple of 512, to which both round.
"""

import ctypes
import importlib
import sys
from typing import Any

framework = importlib.import_module(sys.argv[1])
history: list[Any] = []


def empty(size: int) -> Any:  # noqa: ANN401
    place = {"device": "cuda"} if framework.__name__ == "torch" else {}
    return framework.empty(size, dtype=framework.uint8, **place)


def compute() -> None:
    array = empty(4096)
    array[:] = 1
    print("sum:", int(array.sum()))


def keep() -> None:
    history.append(empty(30_208))


def lose() -> None:
    """What an extension does that forgets to give a reference back."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(empty(30_208)))


def grow(kept: int = 200) -> None:
    # The first array starts the driver.
    empty(512)
    if hasattr(ctypes.pythonapi, "leakshim_v1_warm_up_done"):
        ctypes.pythonapi.leakshim_v1_warm_up_done()
    for _ in range(200):
        history.append(empty(30_720))
        del history[:-kept]


def repeat() -> None:
    grow(kept=4)


def exhaust() -> None:
    history.append(empty(30 << 20))
    try:
        empty(1 << 42)
    except (MemoryError, RuntimeError):
        print("refused")


globals()[sys.argv[2]]()
