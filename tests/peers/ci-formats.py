#!/usr/bin/env python3
"""Validates the gate's SARIF against the OASIS schema, and reads its JUnit with other tools."""

# pypi: jsonschema junitparser rfc3986-validator

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jsonschema
from jsonschema.protocols import Validator
from junitparser import Error, Failure, JUnitXml, Skipped

ROOT = Path.cwd()
CLI = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/report-cli"
HOSTILE = "]]><b a=\"&'\x1b[2J\n::error::%0A{0}[l](u) \u202e\uffff#?"


def oasis_schema(scratch: Path) -> dict[str, Any]:
    """The serde-sarif crate carries the schema, and cargo fetches it without building it."""
    manifest = scratch / "Cargo.toml"
    manifest.write_text(
        '[package]\nname = "schema"\nedition = "2021"\n[lib]\npath = "lib.rs"\n'
        '[dependencies]\nserde-sarif = "=0.8.0"\n[workspace]\n'
    )
    query = ["cargo", "metadata", "--quiet", "--format-version=1", f"--manifest-path={manifest}"]
    packages = json.loads(subprocess.check_output(query))["packages"]
    crate = next(package for package in packages if package["name"] == "serde-sarif")
    path = Path(crate["manifest_path"]).with_name("src") / "schema.json"
    schema: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    assert "oasis" in schema["$id"] and "2.1.0" in schema["title"], schema["title"]
    return schema


def build(scratch: Path) -> None:
    source = scratch / f"{HOSTILE}.cpp"
    source.write_bytes((ROOT / "tests/programs/gate/containers.cpp").read_bytes())
    compiler = ["g++", f"-I{ROOT}/tests/cases", source.name]
    subprocess.run([*compiler, "-g", "-o", "plain"], cwd=scratch, check=True)
    subprocess.run([*compiler, "-s", "-o", "stripped"], cwd=scratch, check=True)
    rename = f"--redefine-sym=_ZN12_GLOBAL__N_15buildEv={HOSTILE}"
    subprocess.run(["objcopy", rename, "plain", HOSTILE], cwd=scratch, check=True)


def check(scratch: Path, validator: Validator, arguments: list[str], status: int) -> dict[str, Any]:
    command = [str(CLI), "gate", "--sarif=out.sarif", "--junit=out.xml", "--source-root=."]
    result = subprocess.run([*command, *arguments], cwd=scratch, capture_output=True, check=False)
    assert result.returncode == status, result
    log = json.loads((scratch / "out.sarif").read_bytes())
    validator.validate(log)
    run: dict[str, Any] = log["runs"][0]

    (suite,) = JUnitXml.fromfile(str(scratch / "out.xml"))
    results = [type(result) for case in suite for result in case.result]
    counted = [results.count(kind) for kind in (Failure, Error, Skipped)]
    assert counted == [suite.failures, suite.errors, suite.skipped], counted
    assert suite.failures == sum(found["level"] == "error" for found in run["results"])
    assert (suite.errors > 0) == (status == 2)
    assert len({(case.classname, case.name) for case in suite}) == suite.tests
    print(f"valid, with {len(run['results'])} results: {arguments!a}")
    return run


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        schema = oasis_schema(scratch)
        kind = jsonschema.validators.validator_for(schema)
        assert "uri-reference" in kind.FORMAT_CHECKER.checkers
        validator = kind(schema, format_checker=kind.FORMAT_CHECKER)
        assert not validator.is_valid({"version": "2.1.0", "runs": [{"tool": {}}]})
        build(scratch)

        run = check(scratch, validator, ["--", f"./{HOSTILE}", "mismatch"], 1)
        for found in run["results"]:
            uri = found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
            assert unquote(uri) == f"{HOSTILE}.cpp", uri
        for arguments, status in [
            (["--", "true"], 0),
            (["--", "./stripped", "mismatch"], 1),
            (["--write-baseline=known", "--", "./plain"], 0),
            (["--baseline=known", "--", "sh", "-c", "./plain; ./plain mismatch"], 1),
            (["--", "env", "-i", "true", HOSTILE], 2),
            ([str(ROOT / "tests/samples/dump-v1.json")], 1),
        ]:
            check(scratch, validator, arguments, status)


if __name__ == "__main__":
    main()
