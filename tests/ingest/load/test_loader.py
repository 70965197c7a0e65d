"""What holds for every load."""

import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.feeds.files import load_file
from bookshop_ingest.ledger import schema
from bookshop_ingest.ledger.reject_report import rejects_csv
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.sources.files.stores import LocalFiles
from bookshop_local.ports import free_port
from bookshop_local.processes import wait_until
from tests.support.database import Database, counts
from tests.support.files import as_csv

KEYED = "id integer primary key, n integer"


def numbered(values, start=0):
    return as_csv([("id", "n"), *enumerate(values, start)])


def trigger(db, body):
    db.run(
        f"create function f() returns trigger language plpgsql as $$ begin {body}; end $$;"
        "create trigger f before insert on t for each row execute function f()"
    )


def test_the_loader_needs_no_superuser_and_leaves_no_session_state(db):
    db.create(KEYED)
    db.load(numbered([1]))
    db.load(numbered([2]))
    assert db.one("select current_setting('is_superuser')") == "off"
    for _ in range(4):  # Each of the pool's server connections.
        assert db.one("select count(*) from pg_prepared_statements") == 0
        assert db.one("select current_setting('work_mem')") == "4MB"
    assert db.one("select count(*) from pg_class where relname like 'bookshop\\_%' and relpersistence = 't'") == 0
    assert db.one("select count(*) from pg_locks where locktype = 'advisory'") == 0


def test_the_ledger_has_the_receipt(db):
    db.create(KEYED)
    receipt = db.load(numbered([1, "x", 3]), name="a.csv", max_rejected=1)
    assert receipt.accepted == 2
    assert db.run("select load_id, table_name, outcome, read, inserted, rejected from bookshop_meta.loads") == [
        (*receipt.load_ids, "public.t", "success", 3, 2, 1)
    ]
    assert db.run("select raw from bookshop_meta.rejects") == [({"id": "1", "n": "x"},)]


def test_too_many_rejects_refuse_the_load_show_five_and_are_recorded(db):
    db.create(KEYED)
    refusal = db.refusal(numbered([1, *(f"secret{n}" for n in range(7))]), name="stock.csv")
    assert "7 of 8 rows" in refusal.headline
    assert "secret" not in refusal.headline
    assert len(refusal.details) == 5
    assert refusal.details[0].endswith('stock.csv, row 3, n: "secret0" is not a number')
    assert db.run("select outcome, rejected, inserted from bookshop_meta.loads") == [("refused", 7, 0)]
    assert len(db.rejects()) == 7


def test_max_rejected_below_one_is_a_share(db):
    db.create(KEYED)
    content = numbered(["x"] * 29 + [1] * 71)
    db.refusal(content, max_rejected=0.28)
    assert counts(db.load(content, max_rejected=0.29)) == {"inserted": 71, "rejected": 29}


def test_a_receipt_that_does_not_balance_is_never_committed(db):
    db.create(KEYED)
    trigger(db, "return case when new.id = 1 then null else new end")
    with pytest.raises(Outage, match="do not add up"):
        db.load(numbered([1, 2, 3]))
    assert db.rows() == []


def test_readers_are_not_blocked_and_a_cancelled_load_leaves_nothing(db):
    db.create(KEYED)
    db.load(numbered([1]))
    trigger(db, "perform pg_sleep(60); return new")
    destination = db.destination()
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load_file, destination, "", LocalFiles(), str(db.write(numbered([5, 6]))))
        wait_until(lambda: db.run("select 1 from pg_stat_activity where wait_event = 'PgSleep'"), "the load")
        assert db.rows() == [(0, 1)]
        destination.warehouse.cancel()
        with pytest.raises(Outage):
            loading.result(timeout=10)
    assert db.rows() == [(0, 1)]


def test_loads_at_once_make_the_schema_and_the_table_and_take_turns(db):
    table = parse_ddl("t.sql", f"create schema if not exists raw; create table if not exists raw.t ({KEYED})")
    start = threading.Barrier(4)

    def load(number):
        records = [{"id": key, "n": number} for key in sorted(range(3_000), reverse=number % 2)]
        start.wait()
        return db.load_records(records, table)

    with ThreadPoolExecutor(4) as pool:
        receipts = sorted(pool.map(load, range(4)), key=lambda receipt: receipt.load_ids)
    # A read that began earlier may get its turn later, and then gives way.
    began = [started for (started,) in db.run("select started_at from bookshop_meta.loads order by load_id")]
    later = [{"updated" if began[turn] > max(began[:turn]) else "superseded": 3_000} for turn in (1, 2, 3)]
    assert list(map(counts, receipts)) == [{"inserted": 3_000}, *later]
    assert db.run("select count(*), count(distinct n) from raw.t") == [(3_000, 1)]


def test_a_load_outlasts_the_servers_timeouts(stack, db):
    timeouts = "-c statement_timeout=300 -c idle_in_transaction_session_timeout=300 -c idle_session_timeout=300"
    db.create(KEYED)
    trigger(db, "perform pg_sleep(0.5); return new")

    def slow_api():
        threading.Event().wait(0.6)
        assert db.run("select mode from pg_locks where relation = 't'::regclass") == []
        yield {"id": 1}

    strict = Database(stack.warehouse | {"dbname": "pooled", "options": timeouts})
    assert strict.load_records(slow_api()).inserted == 1


def test_a_database_that_is_down_is_an_outage(db):
    down = Database(db.parameters | {"port": free_port()}, db.folder)
    with pytest.raises(Outage, match="Cannot connect to the warehouse") as caught:
        down.load("id\n1\n")
    assert db.parameters["password"] not in str(caught.value)


def test_a_dry_run_reports_and_writes_nothing(db):
    table = parse_ddl("t.sql", f"create table if not exists t ({KEYED})")
    assert counts(db.load(numbered([1, "x"]), table=table, dry_run=True, max_rejected=1)) == {
        "inserted": 1,
        "rejected": 1,
    }
    assert db.run("select to_regclass('t'), to_regnamespace('bookshop_meta')") == [(None, None)]


def test_a_schema_newer_than_the_code_is_refused(db):
    db.create(KEYED)
    db.run("insert into bookshop_meta.migrations values (999)")
    assert "upgrade Bookshop" in db.refusal("id\n1\n").headline


def test_a_new_migration_upgrades_the_schema_and_keeps_the_ledger(db, monkeypatch):
    db.create(KEYED)
    db.load("id\n1\n")
    scripts = [*schema.migrations(), "alter table bookshop_meta.loads add column later text"]
    monkeypatch.setattr(schema, "migrations", lambda: scripts)
    db.load("id\n2\n")
    assert db.run("select inserted, later from bookshop_meta.loads") == [(1, None), (1, None)]


def report(db, load_id):
    with db.connect(autocommit=True) as connection:
        return b"".join(rejects_csv(connection, load_id))


def test_rejects_are_pruned_after_90_days(db):
    db.create(KEYED)
    [old], [recent] = (db.load(numbered([1, "x"]), max_rejected=1).load_ids for _ in range(2))
    db.run(
        "update bookshop_meta.loads set finished_at = now() - make_interval(days => 89 + 2 * (load_id = %s)::int)",
        [old],
    )
    db.load(numbered([2]))
    assert db.run("select load_id from bookshop_meta.rejects") == [(recent,)]
    with pytest.raises(Refusal, match="pruned"):
        report(db, old)


def test_the_reject_report_opens_in_excel_and_runs_no_formula(db):
    db.create(KEYED)
    values = ["=1+1", "+cmd", "-x", "@SUM(A1)", "\t=2", "a;=3", "9780306406158", "0.5", "café"]
    content = report(db, *db.load(numbered(values), name="a.csv", max_rejected=9).load_ids)
    assert content.startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig")))
    assert header[:5] == ["file", "row", "column", "value", "reason"]
    assert [row[3] for row in rows] == [
        "'=1+1",
        "'+cmd",
        "'-x",
        "'@SUM(A1)",
        "'\t'=2",
        "a;'=3",
        "'9780306406158",
        "0.5",
        "café",
    ]
    assert rows[-1][1:5] == ["10", "n", "café", "is not a number"]
