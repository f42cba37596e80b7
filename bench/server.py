"""The `server` workload: Redis under its own load generator, on loopback. Only Redis is checked."""

import socket
import subprocess
import time
from pathlib import Path

HOST = "127.0.0.1"
# Debian's redis-tools has the server under this name, and starts no service.
BINARY = "/usr/bin/redis-check-rdb"
LOAD = ["-q", "-n", "300000", "-r", "100000", "-P", "16", "-t", "set,get,lpush,sadd,hset,zadd"]


def command(scratch: Path) -> list[str]:
    program = scratch / "redis-server"
    program.symlink_to(BINARY)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    return [str(program), "--bind", HOST, "--save", "", "--port", str(port)]


def port_of(words: list[str]) -> str | None:
    """The port, if this command line ends in the server's."""
    return words[-1] if words[-2:-1] == ["--port"] else None


def load_and_stop(port: str, process: subprocess.Popen[bytes]) -> None:
    def run(client: str, *arguments: str) -> bool:
        words = [client, "-h", HOST, "-p", port, *arguments]
        return subprocess.run(words, capture_output=True).returncode == 0

    while not run("redis-cli", "ping"):
        if process.poll() is not None:
            return
        time.sleep(0.01)
    is_served = run("redis-benchmark", *LOAD)
    run("redis-cli", "shutdown")
    if not is_served:
        raise SystemExit("redis-benchmark failed")
