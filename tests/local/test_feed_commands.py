"""`check`, `load --feed` and `dbt`, in a project of the test's own."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from bookshop_local.ports import free_port

# The command, for the project in the current folder.
IN_THIS_FOLDER = """
import pathlib, sys
from bookshop_local import cli, project
from bookshop_marts import graph
here = pathlib.Path.cwd()
project.Project.find, graph.PROJECT = lambda: project.Project(here, here), here / "dbt"
sys.exit(cli.main())
"""
SCHEMA = "create schema if not exists raw"
TABLES = {
    "keyed": "id integer primary key, price numeric, note text",
    "keyless": "id integer, price numeric",
    "referring": "id integer primary key references raw.was_first",
    "was_first": "id integer primary key",
    "broken": "id integr",
}
KEYED, KEYLESS = ({"prefix": "acme/", "table": f"{name}.sql"} for name in ("keyed", "keyless"))


@pytest.fixture
def mine(project, tmp_path):
    (tmp_path / "dags/sql").mkdir(parents=True)
    for name in (".env", "airflow_settings.yaml"):
        (tmp_path / name).write_bytes((project.root / name).read_bytes())
    for name, columns in TABLES.items():
        (tmp_path / f"dags/sql/{name}.sql").write_text(f"{SCHEMA}; create table raw.{name} ({columns})")

    def declare(**feeds):
        (tmp_path / "dags/bookshop_feeds.py").write_text(f"NIGHTLY = {{}}\nHOURLY = {feeds!r}")

    def run(*arguments):
        command = [sys.executable, "-c", IN_THIS_FOLDER, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return SimpleNamespace(declare=declare, run=run)


def test_check_names_each_feed_that_is_not_right_and_its_cause(mine):
    wrong = {
        "no_column": (KEYED | {"columns": {"Cost": "cost"}}, "cost"),
        "snapshot": (KEYLESS | {"snapshot": True}, "a snapshot cannot tell which rows are gone"),
        "history": (KEYLESS | {"history": True}, "key"),
        "both": (KEYED | {"snapshot": True, "replace_by": ["price"]}, "replace_by"),
        "period": (KEYLESS | {"replace_by": ["day"]}, "day"),
        "version": (KEYED | {"version_column": "note"}, "which is text"),
        "widths": (KEYED | {"widths": {"a": 1, "b": 2}}, "names no column"),
        "typo": (KEYED | {"max_rejects": 1}, "did you mean 'max_rejected'"),
        "table": (KEYED | {"table": "broken.sql"}, "integr"),
        "api": ({"endpoint": "x", "table": "keyed.sql", "api": {"pagesize": 1}}, "no setting"),
        "overlap": ({"endpoint": "x", "table": "keyless.sql"}, "an overlap would duplicate rows"),
        "cron": (KEYED | {"schedule": "61 * * * *"}, "61"),
    }
    right = {
        "plain": KEYED | {"conn_id": "has_no_credentials", "prefix": "{{ var.value.only_in_production }}"},
        "referring": KEYED | {"table": "referring.sql"},
        "database": {"conn_id": "replica", "source": "shop.items", "table": "keyed.sql"},
    }
    mine.declare(**right, **{name: entry for name, (entry, _) in wrong.items()})
    finished = mine.run("check")
    said = dict(line.partition(": ")[::2] for line in finished.stderr.splitlines())
    assert {name: said.get(name) for name, (_, cause) in wrong.items() if cause not in said.get(name, "")} == {}
    assert (finished.returncode, said["Feeds that are not right"]) == (1, "12 of 15")
    assert mine.run("check", *right).returncode == 0


def test_a_feed_runs_with_its_own_options_and_a_dry_run_leaves_no_trace_and_blocks_no_reader(
    mine, db, s3, connections, tmp_path
):

    s3.put("list.csv", "Nr,Cost,Remark\n1,5,a\n2,6,b\n")
    entry = KEYED | {"prefix": s3.prefix, "snapshot": True, "columns": {"Nr": "id", "Cost": "price"}}
    mine.declare(acme=entry)
    assert "2 read = 2 inserted" in mine.run("load", "--feed", "acme").stdout

    def ledger():
        tables = db.run("select tablename from pg_tables where schemaname = 'bookshop_meta'")
        return [db.run(f"select x::text from bookshop_meta.{name} x order by 1") for (name,) in tables]

    before, rows = ledger(), db.rows(table="raw.keyed")
    mine.declare(acme=entry | {"columns": entry["columns"] | {"Remark": "note"}})
    (tmp_path / "dags/sql/keyed.sql").write_text(f"{SCHEMA}; create table raw.keyed ({TABLES['keyed']}, added text)")
    with db.connect() as reader:
        # A lock that would block this reader would itself wait for it.
        reader.execute("select from raw.keyed")
        (too_long := threading.Timer(30, reader.close)).start()
        shown = mine.run("load", "--feed", "acme", "--dry-run", "--reload")
        too_long.cancel()
        assert not reader.closed
    assert "2 read = 2 updated" in shown.stdout, shown.stderr
    assert (ledger(), db.rows(table="raw.keyed")) == (before, rows)
    local = db.write("Nr,Cost,Remark\n1,5,\n2,6,\n3,7,\n")
    assert "1 inserted" in mine.run("load", "--feed", "acme", local, "--dry-run").stdout


def test_the_stand_ins_rows_never_reach_a_warehouse_of_ones_own(mine, connections, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_BOOKSHOP_API_DEFAULT")
    mine.declare(orders={"endpoint": "orders", "table": "keyed.sql"})
    assert "Add AIRFLOW_CONN_BOOKSHOP_API_DEFAULT to .env.local" in mine.run("load", "--feed", "orders").stderr


def test_two_developers_build_in_one_warehouse_without_meeting(mine, project, db, connections, tmp_path):
    (tmp_path / "dbt/models").mkdir(parents=True)
    (tmp_path / "dbt/macros").symlink_to(project.root / "include/dbt/macros")
    (tmp_path / "dbt/dbt_project.yml").write_text("{name: own, profile: bookshop}")
    for name in ("Ann", "bo.b"):
        (tmp_path / ".env.local").write_text(f"BOOKSHOP_DEVELOPER={name}")
        (tmp_path / "dbt/models/who.sql").write_text(f"select '{name}' as name")
        finished = mine.run("dbt", "build")
        assert finished.returncode == 0, finished.stdout + finished.stderr
    built = [db.one(f"select name from dev_{name}_marts.who") for name in ("ann", "bo_b")]
    db.run("drop schema dev_ann_marts, dev_bo_b_marts cascade")
    assert (built, db.one("select to_regnamespace('marts')")) == (["Ann", "bo.b"], None)


def test_two_checkouts_that_start_at_once_choose_two_ports():
    wanted = free_port()
    other = [sys.executable, "-c", f"from bookshop_local.ports import free_port; print(free_port({wanted}))"]
    assert free_port(wanted) == wanted != int(subprocess.check_output(other))
