"""A pytest suite in which two tests leak, and another holds an object for longer than it runs."""

from collections.abc import Iterator

import faulty
import pytest

kept: list[bytes] = []


@pytest.fixture
def document() -> Iterator[list[str]]:
    yield ["a line"] * 100


def test_is_clean(document: list[str]) -> None:
    faulty.release_dict(document)


@pytest.mark.parametrize("name", ["é b"])
def test_loses_an_object(name: str, document: list[str]) -> None:
    faulty.keep_reference(document)


def test_keeps_an_object() -> None:
    kept.append(bytes(5000))


def test_loses_a_buffer() -> None:
    faulty.drop_buffer(1)


def test_leaves_garbage() -> None:
    cycle: list[object] = []
    cycle.append(cycle)
