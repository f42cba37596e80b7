"""usage: python -m leakshim [--OPTION[=VALUE]...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs the script with this interpreter under `report-cli gate`, and fails if it leaks.
The options are the gate's, such as --fail-on-growth or --baseline=FILE: see report-cli gate --help.
"""

from __future__ import annotations

import itertools
import os
import sys

from ._cli import report_cli


def main(arguments: list[str]) -> int:
    options = list(itertools.takewhile(lambda word: word.startswith("--"), arguments))
    command = arguments[len(options) :]
    options = [option for option in options if option != "--"]
    if "--help" in options or arguments == ["-h"]:
        print(__doc__, end="")
        return 0
    if not command:
        print(__doc__, end="", file=sys.stderr)
        return 2
    try:
        cli = report_cli()
    except FileNotFoundError as error:
        print(f"leakshim: {error}", file=sys.stderr)
        return 2
    os.execv(cli, [cli, "gate", *options, "--", sys.executable, *command])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
