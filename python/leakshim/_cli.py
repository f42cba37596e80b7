"""Finds the `report-cli` that was installed with this package."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def report_cli() -> str:
    # An environment that was not activated is not on the PATH. Its `bin` lies beside the `lib` that
    # has this package, or after `pip install --target` beside the package itself.
    folders = [str(parent / "bin") for parent in Path(__file__).absolute().parents][1:5]
    found = shutil.which("report-cli", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if found is None:
        raise FileNotFoundError("report-cli is neither beside the leakshim package nor on the PATH")
    return found
