"""Time the workloads natively and under leak checkers, turn by turn.

Prints, for each tool, its wall time (x; exit scan and dump included) and peak resident
memory (m) over the native run's. Each side counts its best run, since noise only adds.
The full table takes about an hour; `--peers lsan --runs 3` takes a few minutes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import server
from commands import ENVIRONMENT, HARD, REAL, SYNTHETIC, output, workloads

PEERS = ["lsan", "lsan-full", "heaptrack", "memcheck"]
# These cost so many times more than noise does that more runs would only take longer.
SLOW_PEERS = {"lsan-full", "heaptrack", "memcheck"}
INSTALL = "`scripts/install-packages scripts/benchmark` installs it"


class Cost(NamedTuple):
    time: float
    memory: float


def combine(costs: Iterable[Cost], function: Callable[[Iterable[float]], float]) -> Cost:
    times, memories = zip(*costs, strict=True)
    return Cost(function(times), function(memories))


def peers(scratch: Path) -> dict[str, list[str]]:
    # Preloaded, GCC 12's liblsan crashes if signal() is called before the first malloc.
    (scratch / "wake.c").write_text(
        "#include <stdlib.h>\n__attribute__((constructor)) void wake(void) { free(malloc(1)); }\n"
    )
    output("gcc", "-shared", "-fPIC", "-fno-builtin", scratch / "wake.c", "-o", scratch / "wake.so")
    lsan = ["env", f"LD_PRELOAD={output('gcc', '-print-file-name=liblsan.so')}:{scratch}/wake.so"]
    return {
        # Frame-pointer stacks: they stop early in code built without frame pointers.
        "lsan": [*lsan, "LSAN_OPTIONS=exitcode=0"],
        "lsan-full": [*lsan, "LSAN_OPTIONS=exitcode=0:fast_unwind_on_malloc=0"],
        "heaptrack": ["heaptrack", "-o", "heaptrack.out"],
        "memcheck": ["valgrind", "--leak-check=full", "--undef-value-errors=no"],
    }


def measure(command: list[str], scratch: Path, settings: dict[str, str] = ENVIRONMENT) -> Cost:
    """Run the command once; return its wall seconds and peak resident KiB."""
    usage = scratch / "usage"
    start = time.perf_counter()
    with subprocess.Popen(
        ["/usr/bin/time", "-o", str(usage), "-f", "%M", *command],
        cwd=scratch,
        env={**os.environ, **settings},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        if port := server.port_of(command):
            server.load_and_stop(port, process)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"exit status {process.returncode}: {' '.join(command)}")
    return Cost(seconds, int(usage.read_text().split()[-1]))


def take_dump(scratch: Path, command: list[str]) -> None:
    """A library that records nothing, or gives up on the scan, would win every comparison."""
    path = scratch / "dump.json"
    if not path.exists():
        sys.exit(f"no dump was written for {command[0]}")
    dump = json.loads(path.read_text())
    path.unlink()
    if dump["incomplete"]:
        sys.exit(f"the check of {command[0]} was incomplete: {dump['incomplete']}")
    if dump["host"]["allocs"] < 50_000:
        sys.exit(f"too few allocations were recorded for {command[0]}")


def compare(
    command: list[str], tools: dict[str, list[str]], runs: int, scratch: Path
) -> tuple[float, dict[str, Cost]]:
    """Return the native seconds and each tool's ratios."""
    native = []
    samples: dict[str, list[Cost]] = {tool: [] for tool in tools}
    for run in range(runs):
        native.append(measure(command, scratch))
        for tool, prefix in tools.items():
            if run == 0 or tool not in SLOW_PEERS:
                samples[tool].append(measure(prefix + command, scratch))
            if tool not in PEERS:
                take_dump(scratch, command)
    base = combine(native, min)
    best = {tool: combine(costs, min) for tool, costs in samples.items()}
    return base.time, {
        tool: Cost(cost.time / base.time, cost.memory / base.memory) for tool, cost in best.items()
    }


def print_row(name: str, native: str, ratios: dict[str, Cost]) -> None:
    cells = "".join(f"{cost.time:11.2f}x {cost.memory:5.2f}m" for cost in ratios.values())
    print(f"{name:15}{native:>7}{cells}", flush=True)


def names_among(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for name in text.split(",") if name]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {','.join(known)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "benchmark", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, everything = parser.add_argument, REAL + SYNTHETIC + HARD + ["server"]
    add("--shim", action="append", required=True, type=Path, help="another build to compare")
    add("--setting", action="append", default=[], help="also time the shim with this NAME=VALUE")
    add("--peers", type=names_among(PEERS), default=PEERS, help=f"any of {','.join(PEERS)}")
    add("--only", type=names_among(everything), default=everything, help="workloads, by comma")
    add("--runs", type=int, default=5, help="default 5; peers slower than lsan run once")
    add("--json", type=Path, help="also write the ratios here")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if missing := [shim for shim in args.shim if not shim.is_file()]:
        parser.error(f"{missing[0]}: no such library")
    return args


def main() -> None:
    args = parse_arguments()
    tools = {
        f"leakshim {number}" if number > 1 else "leakshim": ["env", f"LD_PRELOAD={shim.resolve()}"]
        for number, shim in enumerate(args.shim, 1)
    }
    for setting in args.setting:
        tools[setting.removeprefix("LEAKSHIM_")] = [*tools["leakshim"], setting]
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        commands, known = workloads(scratch), peers(scratch)
        commands["server"] = server.command(scratch)
        tools.update({name: known[name] for name in args.peers})
        for command in [["/usr/bin/time"], *tools.values(), *map(commands.__getitem__, args.only)]:
            if not shutil.which(command[0]):
                sys.exit(f"{command[0]} is missing: {INSTALL}")
        print(f"{'':15}{'native':>7}" + "".join(f"{tool[-18:]:>19}" for tool in tools))
        for name in args.only:
            seconds, table[name] = compare(commands[name], tools, args.runs, scratch)
            print_row(name, f"{seconds:.2f}s", table[name])
    if real := [table[name] for name in REAL if name in table]:
        mean = statistics.geometric_mean
        table["real"] = {tool: combine((row[tool] for row in real), mean) for tool in tools}
        print_row("real", "geomean", table["real"])
    if args.json:
        args.json.write_text(json.dumps(table))


if __name__ == "__main__":
    main()
