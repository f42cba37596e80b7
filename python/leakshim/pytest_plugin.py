"""`pytest --leakshim` fails each test that leaks. Without the flag this plugin does nothing.

The shim must be there when a process starts, so pytest runs itself again under `report-cli run`.
That process, or each worker of xdist, checks itself after each test.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from _pytest.runner import runtestprotocol

from . import CheckError, check, is_present, scope
from ._cli import report_cli

# Names the folder of the dumps, in the processes that run under the shim.
_FOLDER = "LEAKSHIM_PYTEST_DUMPS"
# `python -m pytest` would add the current folder to the places where modules are found.
_RUN_PYTEST = "import sys; sys.path[0] = sys.argv.pop(1); import pytest; sys.exit(pytest.main())"
# The gate's options that the shim needs as the tests run.
_RECORDING = re.compile(r"--(allocator|depth|explain|growth|guard|poison|python|uncached)(=.*)?")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakshim")
    group.addoption("--leakshim", action="store_true", help="fail each test that leaks memory")
    group.addoption(
        "--leakshim-args",
        default="",
        metavar="OPTIONS",
        help="options for report-cli gate, such as '--suppressions=FILE'",
    )


def _gate(config: pytest.Config) -> list[str]:
    return [report_cli(), "gate", *shlex.split(config.getoption("leakshim_args"))]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    is_wanted = config.getoption("leakshim") and not config.getoption("help")
    if not is_wanted or _FOLDER in os.environ or hasattr(config, "workerinput"):
        return None
    try:
        gate = _gate(config)
    except FileNotFoundError as error:
        raise pytest.UsageError(str(error)) from None
    # The tests' process needs the real standard input, for --pdb.
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    invocation = config.invocation_params
    with tempfile.TemporaryDirectory(prefix="leakshim-") as folder:
        run = [gate[0], "run", f"--out={folder}/dump.json", "--log-file=/dev/null"]
        growth = ["--growth" for option in gate if option.startswith("--fail-on-growth")]
        run += [*dict.fromkeys([*growth, *filter(_RECORDING.fullmatch, gate)]), "--"]
        # multiprocessing passes on flags such as -X dev in the same way.
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        tests = [sys.executable, *flags, "-c", _RUN_PYTEST, sys.path[0], *map(str, invocation.args)]
        with subprocess.Popen(
            run + tests, cwd=invocation.dir, env={**os.environ, _FOLDER: folder}
        ) as process:
            while process.returncode is None:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    # The terminal has sent it to the tests too, which have a summary to print.
                    continue
        if process.returncode != pytest.ExitCode.OK:
            return process.returncode
        # This finds what no test can be blamed for, and the leaks of the tests' own children.
        verdict = subprocess.run([*gate, folder], cwd=invocation.dir, check=False)
    return pytest.ExitCode.TESTS_FAILED if verdict.returncode else pytest.ExitCode.OK


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("leakshim") and not config.getoption("help"):
        if not is_present() or _FOLDER not in os.environ:
            raise pytest.UsageError("--leakshim: this process was not started under the shim")
        config.pluginmanager.register(Checker(config), "leakshim-checker")


class Checker:
    def __init__(self, config: pytest.Config) -> None:
        self.gate = _gate(config)
        self.directory = config.invocation_params.dir
        self.folder = Path(os.environ[_FOLDER])
        # Tests may change the environment, and the gate itself needs no checking.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if name != "LD_PRELOAD" and not name.startswith("LEAKSHIM_")
        }
        self.lost: object = None

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """A test's objects are let go only in its teardown, so its reports wait until then."""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with scope(item.nodeid):
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if failure := self.leaks_of(item.nodeid):
            report = next((it for it in reports if it.when == "call"), reports[-1])
            if report.failed:
                report.sections.append(("leakshim", failure))
            else:
                report.outcome, report.longrepr = "failed", failure
                vars(report).pop("wasxfail", None)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def leaks_of(self, test: str) -> str | None:
        """Only when more is lost does the gate look, which applies suppressions and baselines."""
        try:
            totals = check()
            assert totals is not None
            lost = [it.lost for it in (totals.host, totals.device, totals.pinned, totals.handles)]
            is_new, self.lost = lost != self.lost and totals.has_lost, lost
            if not is_new:
                return None
            check(snapshot="pytest")
        except CheckError as error:
            return f"{error}; `python -m leakshim -m pytest` says why"
        [dump] = self.folder.glob(f"*.{os.getpid()}.snapshot-*-pytest.json")
        try:
            return self.judge(dump, test)
        finally:
            dump.unlink()

    def judge(self, dump: Path, test: str) -> str | None:
        results = dump.with_suffix(".xml")
        verdict = subprocess.run(
            [*self.gate, f"--junit={results}", str(dump)],
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            errors="replace",
            check=False,
        )
        if verdict.returncode not in (0, 1):
            return verdict.stdout + verdict.stderr
        cases = ElementTree.parse(results).iter("testcase")
        results.unlink()
        for case in cases:
            failure = case.find("failure")
            if case.get("name") == test and failure is not None:
                place = ":".join(filter(None, [case.get("file"), case.get("line")]))
                return f"{place}: {(failure.text or '').strip()}".removeprefix(": ")
        return None
