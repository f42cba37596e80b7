"""Time what does not depend on how often a program allocates: start-up, the scan and the report.

`fixed_costs.py LIBRARY REPORT_CLI`. Each figure is the best of several runs.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import SOURCES, output

STACKS = (100_000, 1_000_000)
REPORTS = ("summarize", "gate", "gate -q --write-baseline=known", "gate --baseline=known")
FUNCTIONS = 2_000


def best_seconds(command: list[str], runs: int, scratch: Path) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, cwd=scratch, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def start_up(preload: list[str], scratch: Path) -> None:
    native, checked = (
        best_seconds([*prefix, "/bin/true"], 200, scratch) for prefix in (["env"], preload)
    )
    print(f"/bin/true: {(checked - native) * 1e3:.2f} ms more, dump included")


def exit_cost(command: list[str], scratch: Path) -> tuple[float, int]:
    """The seconds from the program's last line to its end, and the KiB added in that time."""
    timed = ["/usr/bin/time", "-f", "%M", *command]
    done = subprocess.run(timed, cwd=scratch, capture_output=True, text=True, check=True)
    ended = time.monotonic()
    last_line, resident = done.stdout.split()
    return ended - float(last_line), int(done.stderr) - int(resident)


def scan(preload: list[str], scratch: Path) -> None:
    program = scratch / "random_tree"
    output("gcc", "-O2", "-g", SOURCES / "random_tree.c", "-o", program)
    for blocks in (2_000_000, 20_000_000):
        native, (seconds, kib) = (
            min(exit_cost([*prefix, str(program), str(blocks)], scratch) for _ in range(3))
            for prefix in ([], preload)
        )
        each = f"{(seconds - native[0]) / blocks * 1e9:.0f} ns and {kib * 1024 / blocks:.1f} bytes"
        print(f"scan of {blocks:,} blocks: {each} a block", flush=True)


def many_stacks_source(stacks: int) -> str:
    """A program that loses a block at the end of each of many paths through many functions."""
    # Each function has a name of its own, so that each stack is an entry of the baseline.
    steps = "".join(f"STEP({number})" for number in range(FUNCTIONS))
    calls = "".join(f"step_{number}," for number in range(FUNCTIONS))
    return f"""
        #include <cstdlib>
        using Step = void (*)(unsigned long, int);
        extern const Step steps[];
        void *volatile last;
        inline void go_on(unsigned long path, int depth) {{
            path = path * 6364136223846793005 + 1;
            depth ? steps[(path >> 33) % {FUNCTIONS}](path, depth - 1) : void(last = malloc(24));
        }}
        #define STEP(N) \\
            void step_##N(unsigned long path, int depth) {{ go_on(path + N, depth); asm(""); }}
        {steps}
        const Step steps[] = {{{calls}}};
        int main() {{
            for (unsigned long path = 0; path < {stacks}; path++) go_on(path, 10);
        }}
    """


def report(preload: list[str], cli: str, count: int, scratch: Path) -> None:
    (scratch / "stacks.cpp").write_text(many_stacks_source(count))
    output("g++", "-O1", "-g", scratch / "stacks.cpp", "-o", scratch / "stacks")
    # The reference unwinder does not fold them into fewer.
    subprocess.run([*preload, "LEAKSHIM_UNWIND=reference", "./stacks"], cwd=scratch, check=True)
    # A baseline of a million sites is past its limit of size.
    for arguments in (it for it in REPORTS if "baseline" not in it or count == min(STACKS)):
        command = [cli, *arguments.split(), "dump.json"]
        timed = ["/usr/bin/time", "-qf", "%e %M", "-o", "cost", *command]
        costs = []
        for _ in range(3):
            done = subprocess.run(timed, cwd=scratch, stdout=subprocess.DEVNULL, check=False)
            if done.returncode > 1:
                sys.exit(f"{arguments} failed")
            costs.append([float(word) for word in (scratch / "cost").read_text().split()])
        seconds, kib = min(costs)
        print(f"{arguments} of {count:,} stacks: {seconds:.2f} s, {kib / 1024:.0f} MiB", flush=True)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    library, cli = (str(Path(name).resolve()) for name in sys.argv[1:])
    preload = ["env", f"LD_PRELOAD={library}"]
    with tempfile.TemporaryDirectory() as folder:
        start_up(preload, Path(folder))
        scan(preload, Path(folder))
        for count in STACKS:
            report(preload, cli, count, Path(folder))


if __name__ == "__main__":
    main()
