"""The examples of docs/day-two.md, in the page's order."""

import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from airflow.sdk import DAG

from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.context import run
from tests.support.manual import NAMED, NAMES


def command(*arguments, answer=""):
    return subprocess.run(
        [sys.executable, "-m", "bookshop_local", *arguments], input=answer, capture_output=True, text=True
    )


def test_a_feeds_life(db, s3, connections):
    before, after = (parse_ddl("prices.sql", NAMED[f"table {when}"]) for when in ("before", "after"))
    s3.put("1.csv", "sku,price\na,1\nb,0\nCUSTOMER,-1\n")
    s3.load(db, table=before, max_rejected=2)
    s3.put("2.csv", "sku,price\na,9\n")
    s3.load(db, table=before)
    undo = shlex.split(NAMED["undo"])[1:]
    assert (command(*undo, answer="n\n").returncode, db.rows("price", "prices")) == (1, [(9,)])
    assert (command(*undo, answer="y\n").returncode, db.rows("price", "prices")) == (0, [(1,)])
    assert s3.load(db, table=after).inserted == 1
    status = command("status")
    assert (status.returncode, status.stdout.split()[-5], status.stdout.split()[-1]) == (0, "healthy", "1")

    db.run(NAMED["erase"])
    assert db.one("select count(*) from bookshop_meta.rejects where raw::text like '%CUSTOMER%'") == 0
    db.run(NAMED["rename"] + NAMED["start over"])
    renamed = parse_ddl("prices.sql", NAMED["table after"].replace("price ", "net_price "))
    s3.load(db, table=renamed, columns={"price": "net_price"}, max_rejected=1)
    assert db.rows("sku, net_price", "prices") == [("a", 1), ("b", 0)]

    with DAG("docs") as dag:
        exec(NAMED["silence"], dict(NAMES))
    run(dag.tasks[0])
    db.run("update bookshop_meta.feeds set first_run_at = now() - interval '9 days'")
    status = command("status")
    assert (status.returncode, "late" in status.stdout) == (1, True)


def test_the_dbt_snapshot_keeps_history(db, tmp_path):
    db.run("drop schema if exists history cascade; create schema raw")
    db.run("create table raw.orders as select 1 as order_id, localtimestamp as updated_at")
    output = {"type": "postgres", "schema": "public", **db.parameters}
    (tmp_path / "profiles.yml").write_text(yaml.dump({"p": {"target": "t", "outputs": {"t": output}}}))
    (tmp_path / "dbt_project.yml").write_text(
        yaml.dump({"name": "p", "profile": "p", "flags": {"send_anonymous_usage_stats": False}})
    )
    (tmp_path / "snapshots").mkdir()
    (tmp_path / "snapshots/order_history.sql").write_text(NAMED["dbt snapshot"])
    for _ in range(2):
        subprocess.run(
            [Path(sys.executable).with_name("dbt"), "snapshot"], cwd=tmp_path, check=True, capture_output=True
        )
        db.run("update raw.orders set updated_at = updated_at + interval '1 day'")
    assert db.one("select count(*) from history.order_history") == 2
    db.run("drop schema history cascade")
