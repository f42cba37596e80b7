"""Talks to leakshim from the program that it checks. Without the shim, nothing here has an effect.

A program needs none of this to be checked: `python -m leakshim script.py` runs it as it is.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
from collections.abc import Iterator
from dataclasses import dataclass

__all__ = [
    "Amount",
    "CheckError",
    "Totals",
    "Verdicts",
    "check",
    "ignored",
    "is_present",
    "scope",
    "warm_up_done",
]

# Unlike CDLL this keeps the GIL, so that no other thread changes an object during a check.
_process = ctypes.PyDLL(None)
_UNABLE = -2


class CheckError(RuntimeError):
    """The process could not be checked, or not completely."""


@dataclass(frozen=True)
class Amount:
    bytes: int
    blocks: int


@dataclass(frozen=True)
class Verdicts:
    definite: Amount
    indirect: Amount
    possible: Amount
    reachable: Amount

    @property
    def lost(self) -> Amount:
        """What is definitely or indirectly lost."""
        return Amount(
            self.definite.bytes + self.indirect.bytes, self.definite.blocks + self.indirect.blocks
        )


@dataclass(frozen=True)
class Totals:
    """What one check found. No suppression or baseline is applied."""

    host: Verdicts
    device: Verdicts
    pinned: Verdicts
    handles: Verdicts

    @property
    def has_lost(self) -> bool:
        return any(it.lost.blocks for it in (self.host, self.device, self.pinned, self.handles))


def is_present() -> bool:
    """Whether the shim is in this process."""
    return hasattr(_process, "leakshim_v1_is_present")


def _call(name: str, *arguments: object) -> int:
    return int(getattr(_process, f"leakshim_v1_{name}")(*arguments)) if is_present() else 0


def _encoded(name: str) -> bytes:
    return name.replace("\0", "\\0").encode(errors="backslashreplace")


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Names the test that is running, for all threads. A finding lists the tests that leaked."""
    _call("scope_begin", _encoded(name))
    try:
        yield
    finally:
        _call("scope_end")


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """What this thread allocates meanwhile is never lost, nor is anything that it holds."""
    _call("ignore_begin")
    try:
        yield
    finally:
        _call("ignore_end")


def warm_up_done() -> None:
    """Growth is judged from here on."""
    _call("warm_up_done")


def check(snapshot: str | None = None) -> Totals | None:
    """Collects the garbage, and checks the whole process now. Returns None without the shim.

    With a name for `snapshot`, it also writes a numbered dump for `report-cli`.
    """
    if not is_present():
        return None
    gc.collect()
    # `leakshim_totals`: bytes and blocks, for four verdicts in each of four spaces.
    figures = (ctypes.c_uint64 * 32)()
    place = (figures, ctypes.c_size_t(ctypes.sizeof(figures)))
    if snapshot is None:
        status = _call("check", *place)
    else:
        status = _call("snapshot", _encoded(snapshot), *place)
    if status == _UNABLE:
        raise CheckError("leakshim could not check the process completely")
    amounts = [Amount(*figures[at : at + 2]) for at in range(0, 32, 2)]
    return Totals(*(Verdicts(*amounts[at : at + 4]) for at in range(0, 16, 4)))
