#!/usr/bin/env python3
"""Installed programs end with the same descriptors open as under Valgrind's --track-fds, and the
same ones count as inherited."""
# debian: bash cmake dash findutils gawk git jq libc6-dbg make perl python3 sed sqlite3 tcl valgrind

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RELEASE = Path.cwd() / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
STANDARD_STREAMS = 3

FILES = {
    "words": "one\ntwo\n",
    "script.sh": "exec 5<words 6>out 7<words\nexec 7<&-\n",
    "script.tcl": "open words; close [open words]; chan pipe; exit\n",
    "script.cmake": "file(LOCK lock)\nfile(READ words text)\n",
    "Makefile": "$(file >out,text)\nall:\n",
    "script.pl": """use POSIX; use Socket;
        POSIX::open("words"); POSIX::pipe(); POSIX::opendir("."); open(my $kept, "<", "words");
        socketpair(A, B, AF_UNIX, SOCK_STREAM, 0); POSIX::_exit(0);""",
    "script.py": """import os, socket, tempfile
os.open("words", os.O_RDONLY); os.dup(os.pipe()[0]); os.close(os.open(".", os.O_RDONLY))
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).detach(); server.accept()[0].detach()
os.eventfd(0); os.memfd_create("scratch"); open("words").close()
left, right = socket.socketpair()
socket.send_fds(left, [b"x"], [server.fileno()]); socket.recv_fds(right, 1, 1)
""",
}

COMMANDS = [
    "bash script.sh",
    "dash script.sh",
    "perl script.pl",
    "/usr/bin/python3 -I script.py",
    "tclsh script.tcl",
    "cmake -P script.cmake",
    "make -j2",
    "git hash-object words",
    "git config --file words.cfg a.b c",
    "gawk 'BEGIN { getline line < \"words\" }'",
    "sed -n 'w out' words",
    "find . -name words -quit",
    "jq -R . words",
    "sqlite3 data.db 'create table t(x)' '.exit 1'",
]

# A descriptor's number, the file that it is open on if it has one, and whether it was inherited.
Descriptor = tuple[int, str, bool]


def described(number: int, target: str, is_inherited: bool, folder: Path) -> Descriptor:
    # Only paths are compared, since ports differ from run to run.
    path = target.replace(str(folder), ".") if target.startswith("/") else ""
    return number, path, is_inherited


def run(words: list[str], folder: Path, environment: dict[str, str]) -> str:
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    # Every program inherits one descriptor beyond the standard ones.
    command = ["sh", "-c", 'exec 9<words; exec env "$@"', "sh"]
    command += [f"{name}={value}" for name, value in environment.items()] + words
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    return done.stderr


def by_valgrind(words: list[str], folder: Path) -> set[Descriptor]:
    log = run(["valgrind", "--tool=none", "--track-fds=yes", *words], folder, {})
    entry = r"== Open (?:file descriptor|\S+ socket) (\d+): ?(.*)\n==\d+== +(<inherited)?"
    found = re.findall(entry, log.rpartition("FILE DESCRIPTORS")[2])
    return {described(int(number), to, bool(parent), folder) for number, to, parent in found}


def by_leakshim(words: list[str], folder: Path) -> set[Descriptor]:
    path = folder.with_suffix(".json")
    settings = {"LEAKSHIM_TRACK_FDS": "1", "LEAKSHIM_OUT": str(path)}
    run(words, folder, {"LD_PRELOAD": str(RELEASE / "libleakshim.so"), **settings})
    dump = json.loads(path.read_text())
    found = set()
    for it in dump["open_descriptors"]:
        if it["number"] < STANDARD_STREAMS:
            continue
        is_inherited = it["opener"] == "parent"
        has_stack = is_inherited or len(dump["stacks"][it["opener"]["program"]]["frames"]) > 1
        assert has_stack, f"{words[0]}: no stack for {it}"
        found.add(described(it["number"], it["target"], is_inherited, folder))
    return found


def compare(command: str) -> tuple[str, int, bool]:
    with tempfile.TemporaryDirectory() as scratch:
        words, folder = shlex.split(command), Path(scratch).resolve()
        theirs, ours = by_valgrind(words, folder / "theirs"), by_leakshim(words, folder / "ours")
    # Valgrind 3.19 has no name for what was opened by a relative path, or by memfd_create.
    unnamed = {number for number, path, _ in theirs if not path}
    ours = {(number, "" if number in unnamed else path, parent) for number, path, parent in ours}
    own = sum(not is_inherited for *_, is_inherited in ours)
    verdict = "the same"
    if theirs != ours:
        verdict = f"only Valgrind has {sorted(theirs - ours)}, only we {sorted(ours - theirs)}"
    return f"{command:50} {own:2} left open: {verdict}", own, theirs == ours


def main() -> int:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(compare, COMMANDS))
    print(*(line for line, *_ in results), sep="\n")
    assert sum(own > 0 for _, own, _ in results) >= 5, "too few programs leave anything open"
    return not all(agrees for *_, agrees in results)


if __name__ == "__main__":
    sys.exit(main())
