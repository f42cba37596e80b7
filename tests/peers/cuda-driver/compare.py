"""Usage: compare.py PROBE SHIM DRIVER HEADERS

Runs the probe of lookups.c with and without the shim. Each answer must be the native one, or a
wrapper that calls the native one once, with all of its arguments, and returns its result.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

probe, shim, driver, headers = sys.argv[1:]
REGISTERS = 6
# The probe makes each of the driver's functions return this.
RESULT = 999


def exports(library: str) -> dict[str, int]:
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    found = re.findall(r"^(\w+) T (cu[A-Z]\w+)", listing, re.MULTILINE)
    return {name: int(address, 16) for address, name in found}


def base_name(symbol: str) -> str:
    return symbol.split("_")[0]


def stack_words() -> dict[str, int]:
    """By NVIDIA's typedefs, the most words that a variant of each function takes on the stack."""
    text = "".join(path.read_text() for path in Path(headers).glob("cuda*Typedefs.h"))
    words: dict[str, int] = {}
    for name, listed in re.findall(r"\*PFN_(cu[A-Za-z0-9]+)_v\d+\w*\)\((.*?)\);", text):
        parameters = listed.split(",")
        # An IPC handle is 64 bytes, and the only structure that a wrapped function takes by value.
        by_value = sum("CUipc" in each and "*" not in each for each in parameters)
        needed = max(len(parameters) - by_value - REGISTERS, 0) + 8 * by_value
        words[name] = max(words.get(name, 0), needed)
    return words


def run(scope: str, preload: str) -> list[str]:
    environment = os.environ | {"LD_PRELOAD": preload}
    output = subprocess.check_output([probe, scope], input=names, env=environment, text=True)
    return output.splitlines()


def fault(native: str, shimmed: str) -> str | None:
    answer, _, wrapper = shimmed.partition(" via ")
    if answer != native:
        return f"natively it is {native}"
    name, route = native.split()[:2]
    address = int(native.split()[-1], 16)
    # Two symbols can share an address, and dlsym tells them apart by name.
    is_dlsym = "," not in route
    candidates = [name] if is_dlsym else variants.get(name, [])
    tracked = [each for each in candidates if each in ours and theirs.get(each) == address]
    if not wrapper:
        is_new_variant = address and not is_dlsym and name in variants and not is_obsolete(address)
        return "it is not wrapped" if tracked or is_new_variant else None
    symbol, *figures = wrapper.split()
    calls, registers, words, result = map(int, figures)
    # Only the first numbered stub has a symbol.
    if not tracked or symbol not in [*tracked, "-", "leakshim_numbered_stubs"]:
        return "the wrapper is that of another function"
    if (calls, registers, result) != (1, REGISTERS, RESULT) or words < needed[base_name(name)]:
        return "the call or its result was changed"
    wrapped.update(tracked)
    return None


def is_obsolete(address: int) -> bool:
    """These take 32-bit addresses, which only functions that make a check incomplete give out."""
    return address in (theirs["cuMemFree"], theirs["cuMemGetAddressRange"])


ours, theirs, needed = exports(shim), exports(driver), stack_words()
variants: dict[str, list[str]] = {}
for export in ours:
    variants.setdefault(base_name(export), []).append(export)
symbols = {*ours, *theirs, *needed, "cuNoSuchFunction"}
names = "\n".join(sorted(symbols | set(map(base_name, symbols))))
wrapped: set[str] = set()

faults = [f"{name} is in no header" for name in variants if name not in needed]
for scope in ["local", "global"]:
    pairs = list(zip(run(scope, ""), run(scope, shim), strict=True))
    faults += [f"{scope}: {pair[1]}: {why}" for pair in pairs if (why := fault(*pair))]
    print(f"{scope} scope: {len(names.split())} names, {len(pairs)} answers")
faults += [f"{name} was never given out" for name in ours if name in theirs and name not in wrapped]
newer = " ".join(sorted(set(ours) - set(theirs)))
print(f"{len(wrapped)} wrappers were called. This driver lacks: {newer}")
if faults:
    sys.exit("\n".join([*faults[:40], f"{len(faults)} faults"]))
