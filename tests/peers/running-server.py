#!/usr/bin/env python3
"""Checks a server on loopback twice by signal while it is under load. It must keep answering,
and `diff` must name its leak."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path.cwd()
CLI = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/report-cli"
CLIENTS = 4
MOST_REQUESTS_EACH = 50_000
REQUESTS_BETWEEN_CHECKS = 3_000
PATIENCE = 60


class Load:
    def __init__(self, port: int) -> None:
        self.port = port
        self.answers = threading.Semaphore(0)
        self.is_over = threading.Event()

    def client(self) -> None:
        request = b"GET /a-request-that-is-too-long-for-a-short-string\n"
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            replies = connection.makefile("rb")
            for _ in range(MOST_REQUESTS_EACH):
                connection.sendall(request)
                assert int(replies.readline()) == len(request)
                self.answers.release()
                if self.is_over.wait(0.0002):
                    return

    def await_fresh_answers(self) -> None:
        while self.answers.acquire(blocking=False):
            pass
        for _ in range(REQUESTS_BETWEEN_CHECKS):
            assert self.answers.acquire(timeout=PATIENCE), "the server has stopped answering"


def snapshot(server: subprocess.Popen[str], scratch: Path, number: int) -> Path:
    server.send_signal(signal.SIGUSR2)
    deadline = time.monotonic() + PATIENCE
    while not (found := list(scratch.glob(f"dump.*.snapshot-{number:03}.json"))):
        assert time.monotonic() < deadline, "no snapshot was written"
        time.sleep(0.005)
    return found[0]


def report(dump: Path) -> dict[str, Any]:
    text = subprocess.check_output([CLI, "summarize", "--format=json", dump])
    return dict(json.loads(text)["processes"][0])


def check_findings(first: Path, second: Path) -> None:
    earlier, later = report(first), report(second)
    assert earlier["complete"] and later["complete"]
    lost = [process["heap"]["totals"]["definite"]["blocks"] for process in (earlier, later)]
    assert 0 < lost[0] < lost[1], lost
    assert all("reply" in json.dumps(record["stack"]) for record in later["heap"]["records"])
    growing = json.dumps(later["growth"]["growing"])
    assert "remember_session" in growing and "static sessions -> map node" in growing
    assert "log_request" not in growing
    changes = json.loads(subprocess.check_output([CLI, "diff", "--format=json", first, second]))
    leaks = [site for site in changes["sites"] if "definite" in site["new"]["kinds"]]
    assert len(leaks) == 1 and "reply" in json.dumps(leaks[0]["stack"]), leaks
    assert leaks[0]["new"]["blocks"] > leaks[0]["old"]["blocks"]
    print(f"lost blocks at the two checks: {lost}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        source = ROOT / "tests/programs/growth/server.cpp"
        subprocess.check_call(["g++", "-g", "-O2", "-pthread", source, "-oserver"], cwd=scratch)
        command = [str(CLI), "run", "--signal=USR2", "--growth", "--log-file=log", "./server"]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            load, dumps = Load(int(server.stdout.readline())), []
            with ThreadPoolExecutor(CLIENTS) as pool:
                clients = [pool.submit(load.client) for _ in range(CLIENTS)]
                try:
                    for number in (1, 2):
                        load.await_fresh_answers()
                        dumps.append(snapshot(server, scratch, number))
                    load.await_fresh_answers()
                    load.is_over.set()
                    for client in clients:
                        client.result()
                finally:
                    load.is_over.set()
                    server.terminate()
        assert server.returncode == -signal.SIGTERM, server.returncode
        assert "static sessions" in (scratch / "log").read_text()
        check_findings(*dumps)


if __name__ == "__main__":
    main()
