"""The workloads' command lines.

`commands.py FOLDER` builds what they need in FOLDER, and prints each as a name and a command.
"""

import shlex
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "workloads"
REAL = ["python", "lua", "perl", "sqlite", "jq", "cmake", "cc1plus"]
SYNTHETIC = ["churn", "churn2", "live_heap"]
SHAPES = ["parser", "live_tree", "short_threads", "plugins", "sparse_buffers", "pipeline"]
HARD = ["syntax_trees", *SHAPES, "jemalloc"]
# Here Python is one more C program, whose small objects every checker must see.
# beside_memray.py times it as Python.
ENVIRONMENT = {"PYTHONMALLOC": "malloc", "LEAKSHIM_PYTHON": "off"}


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def workloads(scratch: Path) -> dict[str, list[str]]:
    for name in ("churn", "live_heap"):
        output("gcc", "-O2", "-g", "-pthread", SOURCES / f"{name}.c", "-o", scratch / name)
    cxx = ["g++", "-O2", "-g", "-pthread", str(SOURCES / "shapes.cpp")]
    output(*cxx, "-o", scratch / "shapes")
    output(*cxx, "-DPLUGIN", "-shared", "-fPIC", "-o", scratch / "plugin.so")
    jemalloc = ["-Wl,--no-as-needed", "-l:libjemalloc.so.2", "-o", f"{scratch}/jemalloc"]
    output("gcc", "-O2", "-g", "-pthread", SOURCES / "churn.c", *jemalloc)
    templates = f"{scratch}/templates.ii"
    output("g++", "-E", SOURCES / "templates.cpp", "-o", templates)
    cc1plus = output("g++", "-print-prog-name=cc1plus")
    return {
        "python": ["/usr/bin/python3", f"{SOURCES}/objects.py"],
        "lua": ["lua5.4", f"{SOURCES}/words.lua"],
        "perl": ["perl", f"{SOURCES}/hashes.pl"],
        "sqlite": ["sqlite3", ":memory:", f'.read "{SOURCES}/rows.sql"'],
        "jq": ["jq", "-n", "-f", f"{SOURCES}/records.jq"],
        "cmake": ["cmake", "-P", f"{SOURCES}/strings.cmake"],
        "cc1plus": [cc1plus, "-quiet", "-fpreprocessed", "-O0", templates, "-o", "/dev/null"],
        "churn": [f"{scratch}/churn", "20000000", "1"],
        "churn2": [f"{scratch}/churn", "20000000", "2"],
        "live_heap": [f"{scratch}/live_heap", "2000000"],
        "syntax_trees": ["/usr/bin/python3", f"{SOURCES}/syntax_trees.py"],
        **{shape: [f"{scratch}/shapes", shape, f"{scratch}/plugin.so"] for shape in SHAPES},
        "jemalloc": [f"{scratch}/jemalloc", "20000000", "1"],
    }


if __name__ == "__main__":
    settings = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    for workload, words in workloads(Path(sys.argv[1]).resolve()).items():
        print(workload, shlex.join(["env", *settings, *words]))
