"""A pytest suite with fixtures, parameters and expected failures."""

import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("size", range(60))
def test_files(size: int, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    (tmp_path / "data").write_bytes(bytes(size))
    print(size)
    assert len((tmp_path / "data").read_bytes()) == int(capsys.readouterr().out)


@pytest.mark.xfail(strict=True)
def test_that_fails() -> None:
    assert sorted("ba") == ["b", "a"]


if __name__ == "__main__":
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", __file__]))
