"""Follows docs/make-it-yours.md in a copy of the project."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.command import run_bookshop
from tests.support.manual import NAMED

pytestmark = pytest.mark.scheduler


def test_a_team_replaces_the_sample_and_the_dags_and_tests_pass(project, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(project.root, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".bookshop", ".*_cache"))
    subprocess.run(NAMED["remove the sample"], shell=True, check=True, cwd=copy)
    page = (project.root / "docs/make-it-yours.md").read_text()
    for name in re.findall(r"<!-- ((?:dags|include)/.+) -->", page):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text(NAMED[name])

    def bookshop(*arguments):
        """What ./dev does, with the packages that are installed already."""
        environment = os.environ | {"PYTHONPATH": f"{copy}/include{os.pathsep}{copy}/plugins"}
        finished = run_bookshop(*arguments, cwd=copy, env=environment)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    shown = bookshop("demo")
    assert [
        name for name in ("Receipts", "raw.customers", "raw.visits", "marts.customers_by_country") if name not in shown
    ] == []
    assert re.search(r"GB +2", shown)
    assert "orders" not in shown
    # The other tests take minutes, and read nothing under dags/ or include/dbt.
    names = ["astro_files", "dags", "docs", "feeds"]
    assert " passed" in bookshop("test", "-q", *(f"tests/project/test_{name}.py" for name in names))
