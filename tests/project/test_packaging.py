"""The project as a distribution, outside its checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.packaging

UV = [sys.executable, "-m", "uv", "--quiet"]


def outside():
    return {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTHON"))}


def run(*command, **options):
    finished = subprocess.run(
        command, capture_output=True, text=True, env=outside() | options.pop("env", {}), **options
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install(project, folder, requirement):
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    run(*UV, "pip", "install", "--python", folder / "venv", "-c", project.root / "constraints.txt", requirement)
    (folder / "empty").mkdir()
    return folder / "venv/bin"


def test_the_wheels_demo_builds_a_model_on_loopback_alone_and_ctrl_c_leaves_nothing_behind(project, tmp_path):
    """The tests of the sample run the same DAG, and another demo, to their ends."""
    run(*UV, "build", "--wheel", "--out-dir", tmp_path, project.root)
    [wheel] = tmp_path.glob("*.whl")
    programs = install(project, tmp_path, f"airflow-provider-bookshop[local] @ {wheel.as_uri()}")
    options = {"cwd": tmp_path / "empty", "env": outside() | {"PYTHONUNBUFFERED": "1"}, "text": True}
    with subprocess.Popen([programs / "bookshop", "demo"], stdout=subprocess.PIPE, **options) as demo:
        assert any(re.search(r"\d+/\d+ marts\.", line) for line in demo.stdout)
        family = [parent := psutil.Process(demo.pid), *parent.children(recursive=True)]
        pids = {member.pid for member in family}
        listening = {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN" and each.pid in pids}
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 130
    assert listening == {"127.0.0.1"}
    assert [member for member in psutil.wait_procs(family[1:], timeout=5)[1] if member.status() != "zombie"] == []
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
