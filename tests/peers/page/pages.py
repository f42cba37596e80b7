"""Makes the pages that the checks open, in the current directory."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
CLI = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release/report-cli"

KIB, MIB = 1 << 10, 1 << 20

Dump = dict[str, Any]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def sample() -> Dump:
    return dict(json.loads((ROOT / "tests/samples/dump-v1.json").read_text()))


def losing(*sizes: int, kind: str = "definite", pid: int = 100) -> Dump:
    """A process that exited with one block of each size, each from a function of its own."""
    dump = sample()
    for section in ["device", "pinned", "handles", "errors"]:
        del dump[section]
    dump["ending"] = {"exit": 0}
    dump["process"].update(pid=pid, command=[f"./app-{pid}"])
    dump["frames"] = [[0, 4096]] + [[1, 0x1000 + site] for site in range(len(sizes))]
    dump["stacks"] = [{"function": "malloc", "frames": [0, 1 + site]} for site in range(len(sizes))]
    dump["host"]["records"] = [
        {"stack": site, "kind": kind, "bytes": size, "blocks": 1} for site, size in enumerate(sizes)
    ]
    return dump


def dump_page(name: str, *dumps: Dump, options: tuple[str, ...] = ()) -> str:
    paths = [Path(f"{name}.{index}.json") for index in range(len(dumps))]
    for path, dump in zip(paths, dumps, strict=True):
        path.write_text(json.dumps(dump))
    run(CLI, "summarize", "--format=html", f"--log-file={name}.html", *options, *paths)
    return Path(f"{name}.html").resolve().as_uri()


def run_page(*arguments: str, command: str = "run") -> str:
    """The page of a run, which may crash or fail."""
    page = Path("run.html").resolve()
    page.unlink(missing_ok=True)
    words = [str(CLI), command, "--format=html", f"--log-file={page}", *arguments]
    outcome = subprocess.run(words, capture_output=True, text=True)
    assert page.exists(), outcome.stderr
    return page.as_uri()


def build_faults(source_name: str = "faults.c") -> str:
    """Builds faults.c under this name, and returns the program."""
    Path(source_name).write_text(Path(__file__).with_name("faults.c").read_text())
    run("gcc", "-g", "-O0", "-w", source_name, "-o", "faults")
    return "./faults"


def build_gemm() -> str:
    run(ROOT / "tests/driver/build", ".")
    run(ROOT / "tests/programs/gemm/build", ".")
    return "./test-gemm"
