"""The project as a distribution, outside its checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, **options):
    outside = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTHON"))}
    finished = subprocess.run(command, capture_output=True, text=True, env=outside | options.pop("env", {}), **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install(project, folder, requirement):
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    run(
        *UV,
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        folder / "venv",
        "-c",
        project.root / "constraints.txt",
        requirement,
    )
    (folder / "empty").mkdir()
    return folder / "venv/bin"


@pytest.mark.scheduler
def test_the_wheel_with_local_gives_a_working_demo_in_an_empty_folder(project, tmp_path):
    run(*UV, "build", "--wheel", "--out-dir", tmp_path, project.root)
    [wheel] = tmp_path.glob("*.whl")
    programs = install(project, tmp_path, f"airflow-provider-bookshop[local] @ {wheel.as_uri()}")
    shown = run(programs / "bookshop", "demo", cwd=tmp_path / "empty")
    assert re.search(r"(?s) (\d+)/\1 .*Receipts.* raw\.\w+ .*marts\.\w+", shown)
    assert list((tmp_path / "empty").iterdir()) == []


def test_a_git_url_without_local_gives_another_project_the_provider_and_no_test_tools(project, tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(project.root, repository, ignore=shutil.ignore_patterns(".git", ".venv", ".bookshop", ".*_cache"))
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test"],
    ):
        run("git", *arguments, cwd=repository)
    programs = install(project, tmp_path, f"airflow-provider-bookshop @ git+{repository.as_uri()}")
    shutil.copy(project.root / "plugins/bookshop_plugin.py", tmp_path / "empty")
    check = """
from importlib.util import find_spec
from airflow import plugins_manager
from airflow.sdk import Connection
from bookshop import BookshopExportToWarehouseOperator
import bookshop_ingest.feeds.api, bookshop_ingest.feeds.files
assert not any(map(find_spec, ["pytest", "moto", "hypothesis", "playwright", "dbt", "cosmos", "slack_sdk", "holidays"]))
assert {plugin["name"] for plugin in plugins_manager.get_plugin_info()} >= {"bookshop", "bookshop_audit"}
print(type(Connection(conn_id="mine", conn_type="bookshop").get_hook()).__name__)
"""
    settings = {"AIRFLOW_HOME": str(tmp_path / "home"), "AIRFLOW__CORE__PLUGINS_FOLDER": str(tmp_path / "empty")}
    assert run(programs / "python", "-c", check, env=settings, cwd=tmp_path).endswith("BookshopApiHook\n")
