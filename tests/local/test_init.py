"""`init`, as far as it can be tested without installing the new project. `test_packaging.py` does that."""

import json
import os
import shutil
import subprocess
import zipfile

import pytest
import yaml

from bookshop_local.pinning import git_requirement
from bookshop_local.shipped import SHARED_FILES
from bookshop_marts.project_root import PIN_FILE, PROJECT_SETTING
from tests.support.command import run_bookshop
from tests.support.manual import NAMED


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("init") / "Ann's Books").joinpath(".git").mkdir(parents=True)
    finished = run_bookshop("init", folder)
    assert finished.returncode == 0, finished.stderr
    return folder


def run_within(folder, *arguments):
    """The command has to find the project by the current folder."""
    environment = {name: value for name, value in os.environ.items() if name != PROJECT_SETTING}
    finished = run_bookshop(*arguments, cwd=folder, env=environment)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_the_project_is_small_and_pins_a_wheel_that_can_make_another(shop):
    assert sum(len(path.read_text().splitlines()) for path in shop.rglob("*.py")) < 250
    assert yaml.safe_load((shop / ".astro/config.yaml").read_text())["project"]["name"] == "ann-s-books"
    assert os.access(shop / "dev", os.X_OK)
    [wheel] = (shop / PIN_FILE).read_text().splitlines()[1:]
    assert {f"bookshop_local/sample/{name}" for name in SHARED_FILES} <= set(zipfile.ZipFile(shop / wheel).namelist())


@pytest.mark.packaging
def test_its_example_passes_its_ci_job(shop):
    assert run_within(shop / "dags", "check") == "Feeds checked: 1. Models and their tests checked: 1. All are right.\n"
    assert "3 passed" in run_within(shop, "test")


def test_a_clones_feeds_and_models_move_into_it(project, shop, tmp_path):
    shutil.copytree(shop, moved := tmp_path / "shop")
    (tmp_path / "clone").symlink_to(project.root)
    *steps, check = NAMED["move from a clone"].splitlines()
    subprocess.run(["sh", "-ec", "\n".join(steps)], cwd=moved, check=True)
    assert run_within(moved, *check.split()[1:]).endswith("All are right.\n")
    assert not list(moved.rglob("*customers*"))


@pytest.mark.parametrize("name", ["", "notes.txt"])
def test_nothing_that_is_there_is_overwritten(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    finished = run_bookshop("init", tmp_path / name)
    assert (finished.returncode, "is not an empty folder" in finished.stderr) == (1, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


@pytest.mark.parametrize(
    ("url", "pinned"),
    [
        ("https://me:p%40ss@git.example.com:8443/a/b.git", "https://git.example.com:8443/a/b.git"),
        ("https://token@git.example.com/b.git?private_token=x", "https://git.example.com/b.git"),
        ("ssh://git:secret@git.example.com/b.git", "ssh://git@git.example.com/b.git"),
        ("file:///srv/bookshop", None),
    ],
)
def test_a_git_pin_has_the_commit_and_no_credentials(url, pinned):
    origin = {"url": url, "vcs_info": {"vcs": "git", "requested_revision": "main", "commit_id": "abc123"}}
    assert git_requirement(json.dumps(origin)) == (pinned and f"airflow-provider-bookshop @ git+{pinned}@abc123")
