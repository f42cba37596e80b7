"""Tells the shim of the blocks in CuPy's memory pools.

The shim runs this file in the program's interpreter once CuPy has been imported. CuPy exports no
allocation function, but calls a `MemoryHook` for each block. Nothing here may raise.
"""

# CuPy's classes have no types here. `contextlib.suppress` would add calls to each allocation.
# ruff: noqa: ANN401, SIM105

import sys
from typing import Any

# LEAKSHIM_DEVICE
DEVICE = 1


def make_hook(base: Any) -> Any:
    import ctypes

    # The calls are short, and releasing the GIL would let other threads run inside CuPy's pool.
    shim = ctypes.PyDLL(None)

    def function(name: str, count: int) -> Any:
        prototype = ctypes.PYFUNCTYPE(None, *[ctypes.c_size_t] * count)
        return prototype((f"leakshim_v1_pool_{name}", shim))

    # Device addresses are unique in a process, so one pool of the shim's serves all of CuPy's. The
    # methods use only these names, since teardown may clear the globals before the last array goes.
    pool = id(base)
    allocated, freed, refused = function("alloc", 4), function("free", 2), function("refused", 2)
    any_error = Exception
    function("create", 2)(pool, DEVICE)

    class Hook(base):  # type: ignore[misc]
        name = "leakshim"

        def malloc_postprocess(self, **event: int) -> None:
            try:
                if event["mem_ptr"]:
                    # The pool's `Memory` objects have the address too. Only the program has a
                    # pointer to the `PooledMemory`, whose `id` this is.
                    allocated(pool, event["mem_ptr"], event["mem_size"], event["pmem_id"])
                elif event["mem_size"]:
                    refused(pool, event["mem_size"])
            except any_error:
                pass

        # Afterwards the address may already be another thread's.
        def free_preprocess(self, **event: int) -> None:
            try:
                freed(pool, event["mem_ptr"])
            except any_error:
                pass

    return Hook()


def enter_in_new_threads(hook: Any) -> None:
    """CuPy keeps its hooks by thread. Each new thread calls this method once, before its target."""
    import threading

    thread: Any = threading.Thread
    original, any_error = thread._set_native_id, Exception

    def set_native_id(self: threading.Thread) -> None:
        original(self)
        try:
            hook.__enter__()
        except any_error:
            pass

    thread._set_native_id = set_native_id


def install() -> None:
    try:
        hook = make_hook(sys.modules["cupy.cuda.memory_hook"].MemoryHook)
        # This fails if the file has been run before, as the name is then taken.
        hook.__enter__()
        enter_in_new_threads(hook)
    except Exception:
        pass


install()
