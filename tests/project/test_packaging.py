"""Bookshop as a distribution: outside any project, and in one that `init` has made."""

import json
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from bookshop_ingest.inspection import migrations
from bookshop_local.project import Project
from bookshop_local.standin.web import serving
from bookshop_marts.project_root import PIN_FILE
from tests.support.builds import build_wheel, copy_of_checkout, file_server, install, outside, publish, run
from tests.support.manual import NAMED
from tests.support.own_project import commit_all, git

pytestmark = pytest.mark.packaging

TOKEN = "a-token-for-git"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """Bookshop with the extra `local`, from a wheel that has since been deleted."""
    folder = tmp_path_factory.mktemp("wheel")
    wheel = build_wheel(source := copy_of_checkout(folder / "source"), folder / "dist")
    programs = install(folder / "venv", f"airflow-provider-bookshop[local] @ {wheel.as_uri()}")
    wheel.unlink()

    def pin_next_build(shop):
        for old in shop.glob("vendor/*.whl"):
            old.unlink()
        return f"./vendor/{build_wheel(source, shop / 'vendor').name}"

    return SimpleNamespace(
        programs=programs, source=source, pin=f"./vendor/{wheel.name}", pin_next_build=pin_next_build
    )


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Bookshop with no extra, from a Git URL that has a token in it."""
    folder = tmp_path_factory.mktemp("git")
    commit = publish(source := copy_of_checkout(folder / "bookshop"))
    with serving(server := file_server(folder)):
        address = f"127.0.0.1:{server.server_port}/bookshop/.git"
        programs = install(folder / "venv", f"airflow-provider-bookshop @ git+http://me:{TOKEN}@{address}")
        unpinned = f"airflow-provider-bookshop @ git+http://{address}"
        yield SimpleNamespace(
            programs=programs,
            source=source,
            pin=f"{unpinned}@{commit}",
            pin_next_build=lambda shop: f"{unpinned}@{publish(source)}",
        )


def test_the_wheels_demo_builds_a_model_on_loopback_alone_and_ctrl_c_leaves_nothing_behind(from_wheel, tmp_path):
    """The tests of the sample run the same DAG, and other demos, to their ends."""
    programs = from_wheel.programs
    options = {"cwd": tmp_path, "env": outside() | {"PYTHONUNBUFFERED": "1"}, "text": True}
    with subprocess.Popen([programs / "bookshop", "demo"], stdout=subprocess.PIPE, **options) as demo:
        assert any(re.search(r"\d+/\d+ marts\.", line) for line in demo.stdout)
        family = [parent := psutil.Process(demo.pid), *parent.children(recursive=True)]
        pids = {member.pid for member in family}
        listening = {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN" and each.pid in pids}
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 130
    assert listening == {"127.0.0.1"}
    assert [member for member in psutil.wait_procs(family[1:], timeout=5)[1] if member.status() != "zombie"] == []
    assert list(tmp_path.iterdir()) == []


def test_a_git_url_without_local_gives_another_project_the_provider_and_no_test_tools(project, from_git, tmp_path):
    programs = from_git.programs
    (tmp_path / "empty").mkdir()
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


@pytest.fixture(scope="module", params=["from_wheel", "from_git"])
def team(request, project, tmp_path_factory):
    """A project that has followed docs/make-it-yours.md, and the Bookshop that made it."""
    bookshop, shop = request.getfixturevalue(request.param), tmp_path_factory.mktemp("team") / "my shop"
    run(bookshop.programs / "bookshop", "init", shop.name, cwd=shop.parent)
    assert (shop / PIN_FILE).read_text().splitlines()[1:] == [bookshop.pin]
    assert [path for path in shop.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []
    page = (project.root / "docs/make-it-yours.md").read_text()
    for name in re.findall(r"<!-- ((?:dags|include)/.+) -->", page):
        (shop / name).parent.mkdir(parents=True, exist_ok=True)
        (shop / name).write_text(NAMED[name])
    commit_all(shop)
    yield SimpleNamespace(shop=shop, bookshop=bookshop, dev=lambda *arguments: run("./dev", *arguments, cwd=shop))
    shutil.rmtree(Project(shop, shop).state, ignore_errors=True)


def test_the_manuals_project_checks_and_runs_its_nightly_dag_to_the_mart(team):
    assert team.dev("check") == NAMED["check says"]
    shown = [line.split() for line in team.dev("demo").splitlines()]
    assert [line for line in NAMED["demo says"].splitlines() if line.split() not in shown] == []
    assert git(team.shop, "status", "--porcelain") == ""


def test_an_upgrade_changes_the_pin_and_nothing_else(team):
    """The next build has another version, needs another package, and has a migration and another repair form."""

    def edit(name, old, new):
        text = (path := team.bookshop.source / name).read_text()
        assert old in text
        path.write_text(text.replace(old, new, 1))

    assert "3 read = 3 inserted" in team.dev("load", "--feed", "customers")
    edit("pyproject.toml", '\nversion = "', '\nversion = "99.')
    edit("pyproject.toml", "\ndependencies = [", '\ndependencies = ["xlwt",')
    edit("plugins/bookshop_plugins/repair_dag.py", "### Repair", "### The next repair")
    migration = f"include/bookshop_ingest/ledger/migrations/{len(migrations()) + 1:04}_next.sql"
    (team.bookshop.source / migration).write_text("update bookshop_meta.feed_runs set source = 'migrated';")
    (team.shop / PIN_FILE).write_text(team.bookshop.pin_next_build(team.shop) + "\n")

    [feed] = json.loads(team.dev("status", "--json"))
    assert (feed["table"], feed["feed"], feed["state"]) == ("raw.customers", "migrated", "healthy")
    assert "3 passed" in team.dev("test")
    note = "import xlwt; from dags.bookshop_repair import dag; print(dag.doc_md)"
    settings = {"AIRFLOW_HOME": str(team.shop / ".bookshop/tests")}
    assert "The next repair" in run(".venv/bin/python", "-c", note, cwd=team.shop, env=settings)
    changed = [line[3:] for line in git(team.shop, "status", "--porcelain").splitlines()]
    assert [name for name in changed if not name.startswith("vendor/")] == [PIN_FILE]


def test_the_dockerfiles_commands_make_an_image_in_which_the_dags_parse(project, from_wheel, tmp_path):
    """A virtual environment with Airflow stands for the base image, which has then copied the project."""
    run(from_wheel.programs / "bookshop", "init", shop := tmp_path / "shop")
    programs = install(tmp_path / "system", "apache-airflow", "uv", "-r", shop / "requirements.txt")
    ignored = [line.removeprefix("**/") for line in (shop / ".dockerignore").read_text().split()]
    shutil.copytree(shop, image := tmp_path / "image", ignore=shutil.ignore_patterns("dags", *ignored))
    dockerfile = (shop / "Dockerfile").read_text().replace("/usr/local/airflow", str(image))
    settings = dict(re.findall(r"^ENV (\w+)=(.*)", dockerfile, re.MULTILINE))
    settings |= {"PATH": f"{programs}:{outside()['PATH']}", "AIRFLOW_HOME": str(image)}
    settings["UV_CONSTRAINT"] = str(project.root / "constraints.txt")
    for command in re.findall(r"^RUN (?:--mount=\S+ )?(.*)", dockerfile, re.MULTILINE):
        run(command.replace("--system", f"--python={programs}/python"), shell=True, cwd=image, env=settings)

    assert (image / "include/dbt/graph.json").is_file()
    parse = f"""
from importlib.util import find_spec
from pathlib import Path
from airflow.dag_processing.dagbag import BundleDagBag
bag = BundleDagBag(bundle := Path({str(shop / "dags")!r}), bundle_path=bundle)
assert not (bag.import_errors or find_spec("moto")), bag.import_errors
print(sorted(bag.dags), bag.dags["bookshop_daily"].task_ids)
"""
    shown = run(programs / "python", "-c", parse, cwd="/", env=settings)
    assert "['bookshop_daily', 'bookshop_partner_files', 'bookshop_repair']" in shown
    assert "marts.customers_by_country" in shown
