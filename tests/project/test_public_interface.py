"""The engine's list of public names is true, and no longer than it need be."""

import re

import pytest

import bookshop_ingest


@pytest.fixture(scope="module")
def words_outside_engine(project):
    files = [*project.root.glob("include/**/*.py"), *project.root.glob("plugins/**/*.py")]
    outside = [file for file in files if "bookshop_ingest" not in file.parts]
    return {word for file in outside for word in re.findall(r"\w+", file.read_text())}


def test_each_public_name_can_be_imported():
    assert [name for name in bookshop_ingest.__all__ if not hasattr(bookshop_ingest, name)] == []


def test_each_public_name_is_used_outside_the_engine(words_outside_engine):
    assert set(bookshop_ingest.__all__) - words_outside_engine == set()
