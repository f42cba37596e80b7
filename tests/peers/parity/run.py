#!/usr/bin/env python3
# debian: cmake mawk perl python3 sqlite3 valgrind
"""Run installed programs under Memcheck and under leakshim, and compare what is lost."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[2] / "target")) / "release"
# Memcheck's heap lies at low addresses by default, where plain integers look like pointers.
MEMCHECK = [
    "valgrind",
    "--leak-check=full",
    "--aspace-minaddr=0x200000000",
    "--vgdb=no",
    "--child-silent-after-fork=yes",
    "--log-file=memcheck.log",
]


def totals(report: str) -> str:
    """Definitely, indirectly and possibly lost, each as bytes/blocks."""
    if "HEAP SUMMARY" not in report:
        return "no report"
    lines = (
        re.search(kind + r" lost: ([\d,]+) bytes in ([\d,]+) blocks", report)
        for kind in ("definitely", "indirectly", "possibly")
    )
    return " ".join(f"{line[1]}/{line[2]}".replace(",", "") if line else "0/0" for line in lines)


def agree(expected: str, found: str) -> bool:
    """Possibly lost bytes may differ by 1%: Perl keeps a copy of its environment among them."""
    if not (expected[0].isdigit() and found[0].isdigit()):
        return False
    (*lost, possible), (*lost_too, possible_too) = expected.split(), found.split()
    size, size_too = (int(total.split("/")[0]) for total in (possible, possible_too))
    return lost == lost_too and abs(size - size_too) <= size / 100


def run(command: list[str], folder: Path, **extra: str) -> tuple[int, bytes]:
    environment = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder),
        "LC_ALL": "C",
        "PYTHONMALLOC": "malloc",
        "PYTHONHASHSEED": "0",
        "PERL_HASH_SEED": "0",
        **extra,
    }
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
    )
    return done.returncode, done.stdout


def under_memcheck(command: list[str], folder: Path) -> str:
    log = folder / "memcheck.log"
    log.write_text("")
    run(MEMCHECK + command, folder)
    return totals(log.read_text())


def under_leakshim(command: list[str], folder: Path, binaries: Path, allocator: str) -> str:
    (folder / "dump.json").unlink(missing_ok=True)
    settings = {"LD_PRELOAD": f"{binaries}/libleakshim.so", "LEAKSHIM_ALLOCATOR": allocator}
    if run(command, folder) != run(command, folder, **settings):
        return "another output or exit status"
    return totals(run([f"{binaries}/report-cli", "summarize", "dump.json"], folder)[1].decode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=RELEASE, help="has the library and report-cli")
    parser.add_argument("--programs", type=Path, default=HERE / "programs.txt")
    args = parser.parse_args()

    lines, agreed = args.programs.read_text().splitlines(), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([HERE / "make-inputs"], cwd=folder, check=True)
        for line in lines:
            command = shlex.split(line)
            expected = under_memcheck(command, folder)
            found = {
                allocator: under_leakshim(command, folder, args.bin.resolve(), allocator)
                for allocator in ("auto", "system")
            }
            if all(agree(expected, each) for each in found.values()):
                agreed += 1
            else:
                print(f"{line}\n    memcheck {expected}\n    leakshim {found}")
    print(f"{agreed} of {len(lines)} programs agree with Memcheck")
    sys.exit(0 if agreed == len(lines) else 1)


if __name__ == "__main__":
    main()
