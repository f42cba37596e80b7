"""Times Python programs under the shim and memray, over plain `python` with its own allocator.

usage: beside_memray.py LIBRARY PYTHON, where PYTHON has PyTorch and memray.
"""

import os
import sys
import tempfile
from pathlib import Path

from commands import SOURCES
from overhead import Cost, combine, measure, print_row

RUNS = 3
WORKLOADS = {
    "objects": [f"{SOURCES}/objects.py"],
    "training": [f"{SOURCES}/training.py", "1500"],
    # Nearly all of this is `import torch`.
    "short training": [f"{SOURCES}/training.py", "10"],
}


def main(library: str, python: str) -> None:
    memray = [python, "-m", "memray", "run", "--quiet", "--force", "--output=memray.bin"]
    tools = {
        "native": [python],
        "leakshim": ["env", f"LD_PRELOAD={os.path.abspath(library)}", python],
        # Like the shim, it then sees each object and has native frames.
        "memray, all": [*memray, "--native", "--trace-python-allocators"],
        "memray": memray,
    }
    print(f"{'':15}{'native':>7}" + "".join(f"{tool:>19}" for tool in list(tools)[1:]))
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in WORKLOADS.items():
            rounds = [
                [measure(prefix + arguments, Path(folder), {}) for prefix in tools.values()]
                for _ in range(RUNS)
            ]
            native, *others = (combine(costs, min) for costs in zip(*rounds, strict=True))
            ratios = [Cost(it.time / native.time, it.memory / native.memory) for it in others]
            print_row(name, f"{native.time:.2f}s", dict(zip(list(tools)[1:], ratios, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
