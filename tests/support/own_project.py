"""A team's project, on which the command runs with the packages that are installed already."""

import os
import subprocess

from bookshop_local.shipped import SAMPLE_ROOT
from bookshop_marts.project_root import PROJECT_SETTING
from tests.support.command import run_bookshop


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    """Returns the commit's id."""
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Test")
    return git(folder, "rev-parse", "HEAD").strip()


class OwnProject:
    def __init__(self, root):
        self.root = root
        for name in (".env", "airflow_settings.yaml"):
            self.write(name, (SAMPLE_ROOT / name).read_text())

    def write(self, name, text):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def table(self, name, columns, more=""):
        create = f"create schema if not exists raw; create table if not exists raw.{name} ({columns})"
        self.write(f"dags/sql/{name}.sql", f"{create}; {more}")

    def declare(self, **feeds):
        self.write("dags/bookshop_feeds.py", f"NIGHTLY = {{}}\nHOURLY = {feeds!r}")

    def run(self, *arguments):
        return run_bookshop(*arguments, cwd=self.root, env=os.environ | {PROJECT_SETTING: str(self.root)})
