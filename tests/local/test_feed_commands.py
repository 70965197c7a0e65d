"""`check`, `load --feed` and `dbt`, in a project of the test's own."""

import json
import subprocess
import sys
import threading
from datetime import datetime

import pytest

from bookshop_local.ports import free_port
from tests.support.own_project import OwnProject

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
def mine(tmp_path):
    own = OwnProject(tmp_path)
    for name, columns in TABLES.items():
        own.table(name, columns)
    return own


def test_check_names_each_feed_that_is_not_right_and_its_cause(mine):
    wrong = {
        "no_column": (KEYED | {"columns": {"Cost": "cost"}}, "cost"),
        "snapshot": (KEYLESS | {"snapshot": True}, "a snapshot cannot tell which rows are gone"),
        "history": (KEYLESS | {"history": True}, "key"),
        "both": (KEYED | {"snapshot": True, "replace_by": ["price"]}, "replace_by"),
        "period": (KEYLESS | {"replace_by": ["day"]}, "day"),
        "version": (KEYED | {"version_column": "note"}, "which is text"),
        "widths": (KEYED | {"widths": {"a": 1, "b": 2}}, "names no column"),
        "lacks_key": (KEYED | {"widths": {"price": 5, "note": 9}}, "lacks id"),
        "sum": (KEYED | {"control_row": ["TRL", "{prce}"]}, "write {price}"),
        "fixed_sum": (KEYED | {"widths": {"id": 1, "price": 5}, "control_row": ["T", "{cost:5}"]}, "sums cost"),
        "typo": (KEYED | {"max_rejects": 1}, "did you mean 'max_rejected'"),
        "table": (KEYED | {"table": "broken.sql"}, "integr"),
        "api": ({"endpoint": "x", "table": "keyed.sql", "api": {"pagesize": 1}}, "no setting"),
        "overlap": ({"endpoint": "x", "table": "keyless.sql"}, "an overlap would duplicate rows"),
        "cron": (KEYED | {"schedule": "61 * * * *"}, "61"),
    }
    right = {
        "plain": KEYED | {"conn_id": "has_no_credentials", "prefix": "{{ var.value.only_in_production }}"},
        "key_in_name": KEYED | {"widths": {"price": 5}, "pattern": "item_{id}.txt"},
        "key_in_folder": KEYED | {"widths": {"price": 5}, "prefix": "acme/id=1/"},
        "sum_left_out": KEYED | {"control_row": ["TRL", "{rows}", "{weight}"]},
        "referring": KEYED | {"table": "referring.sql", "channel": "#acme"},
        "database": {"conn_id": "replica", "source": "shop.items", "table": "keyed.sql"},
    }
    mine.declare(**right, **{name: entry for name, (entry, _) in wrong.items()})
    finished = mine.run("check")
    said = dict(line.partition(": ")[::2] for line in finished.stderr.splitlines())
    assert {name: said.get(name) for name, (_, cause) in wrong.items() if cause not in said.get(name, "")} == {}
    assert (finished.returncode, said["Feeds that are not right"]) == (1, "15 of 21")
    assert "referring: Slack ties an app's webhook to one channel" in finished.stdout
    assert mine.run("check", *right).returncode == 0


def test_check_names_a_feed_whose_schedule_is_not_that_of_its_group(mine):
    mine.declare(**{name: KEYED | {"group": "Acme", "schedule": f"@{name}"} for name in ("daily", "weekly")})
    finished = mine.run("check")
    assert (finished.returncode, "The feed 'weekly' is not right" in finished.stderr) == (1, True)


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


def test_a_run_that_refuses_one_file_prints_the_receipt_of_the_others(mine, db, s3, connections):
    s3.put("1.csv", "id,price\n1,5\n2,6\n"), s3.put("2.csv", "id,price\nx,5\n")
    mine.declare(acme=KEYED | {"prefix": s3.prefix})
    finished = mine.run("load", "--feed", "acme")
    assert (finished.returncode, "2.csv" in finished.stderr) == (1, True)
    assert "2 read = 2 inserted" in finished.stdout


def test_status_retires_a_failing_source_that_has_become_a_query_and_says_so_in_json(mine, db, connections):
    def status():
        finished = mine.run("status", "--json")
        return finished.returncode, {feed["state"]: feed for feed in json.loads(finished.stdout)}

    db.run("create table items (id text, price numeric); insert into items values ('1', 5), ('secret', 6)")
    entry = {"conn_id": "bookshop_warehouse_default", "table": "keyed.sql", "snapshot": True}
    mine.declare(items=entry | {"source": "public.items"})
    assert mine.run("load", "--feed", "items").returncode == 1
    code, feeds = status()
    assert (code, list(feeds), feeds["refused"]["needs_attention"]) == (1, ["refused"], True)
    assert "max_rejected" in feeds["refused"]["error"]
    assert "secret" not in str(feeds)

    mine.declare(items=entry | {"query": "select * from items where id = '1'"})
    assert mine.run("load", "--feed", "items").returncode == 0
    code, feeds = status()
    assert (code, list(feeds), feeds["retired"]["feed"].endswith("public.items")) == (0, ["healthy", "retired"], True)
    healthy = feeds["healthy"]
    assert datetime.fromisoformat(healthy.pop("last_delivery_at")) <= datetime.fromisoformat(healthy.pop("last_run_at"))
    assert healthy == {
        "table": "raw.keyed",
        "feed": healthy["feed"],
        "state": "healthy",
        "needs_attention": False,
        "last_load_id": db.one("select max(load_id) from bookshop_meta.loads"),
        "open_rejects": 0,
        "error": None,
    }


def test_the_stand_ins_rows_never_reach_a_warehouse_of_ones_own(mine, connections, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_BOOKSHOP_API_DEFAULT")
    mine.declare(orders={"endpoint": "orders", "table": "keyed.sql"})
    assert "Add AIRFLOW_CONN_BOOKSHOP_API_DEFAULT to .env.local" in mine.run("load", "--feed", "orders").stderr


def test_two_developers_build_in_one_warehouse_without_meeting(mine, project, db, connections, tmp_path):
    (tmp_path / "include/dbt/models").mkdir(parents=True)
    (tmp_path / "include/dbt/macros").symlink_to(project.root / "include/dbt/macros")
    (tmp_path / "include/dbt/dbt_project.yml").write_text("{name: own, profile: bookshop}")
    for name in ("Ann", "bo.b"):
        (tmp_path / ".env.local").write_text(f"BOOKSHOP_DEVELOPER={name}")
        (tmp_path / "include/dbt/models/who.sql").write_text(f"select '{name}' as name")
        finished = mine.run("dbt", "build")
        assert finished.returncode == 0, finished.stdout + finished.stderr
    built = [db.one(f"select name from dev_{name}_marts.who") for name in ("ann", "bo_b")]
    db.run("drop schema dev_ann_marts, dev_bo_b_marts cascade")
    assert (built, db.one("select to_regnamespace('marts')")) == (["Ann", "bo.b"], None)


def test_two_checkouts_that_start_at_once_choose_two_ports():
    wanted = free_port()
    other = [sys.executable, "-c", f"from bookshop_local.ports import free_port; print(free_port({wanted}))"]
    assert free_port(wanted) == wanted != int(subprocess.check_output(other))
