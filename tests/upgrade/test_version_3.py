"""A warehouse that version 3 of `bookshop_meta` wrote opens whole, with its rejects, decisions, undo and kept rows."""

from pathlib import Path

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger import schema
from tests.support.shop import item

FOLDER = Path(__file__).parent / "version_3"
FEEDS = {
    "prices": {"max_rejected": 1},
    "undone": {},
    "stock": {"snapshot": True},
    "aside": {},
    "sales": {"on_change": "replace"},
    "plain": {},
}
KEPT = {
    "loads": "load_id, source, outcome, read, inserted, rejected, watermark, error, guard, undone_by, children",
    "feed_runs": "feed_run_id, feed_id, source, outcome, started_at, finished_at, receipt, error, dag_id, run_id",
    "rejects": "load_id, row_number, column_name, value, reason, raw::text, closed_by",
    "open_rejects": "load_id, row_number",
    "kept_rows": "id, load_id, rows::text",
    "feeds": "feed_id, table_id, conn_id, location, pattern",
}
LINES = {"table": "orders", "children": {"lines": "lines"}}


@pytest.fixture(autouse=True)
def version_3(db, s3):
    db.run((FOLDER / "warehouse.sql").read_text())
    # The dump is older than the times for which rejects and rows are kept.
    db.run("update bookshop_meta.loads set started_at = now(), finished_at = now()")
    db.run("update bookshop_meta.kept_rows set kept_at = now()")
    s3.fill_as_recorded(db, "upgrade3/", FOLDER / "bucket")


def load(db, s3, table, **options):
    return s3.load(db, f"{table}/", table=table, **FEEDS[table] | options)


def test_no_load_run_reject_or_kept_row_is_lost(db):
    before = {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()}
    with db.connect(autocommit=True) as connection:
        schema.upgrade_ledger(connection)
    assert all(before.values())
    assert {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()} == before


@pytest.mark.parametrize("table", ["prices", "aside", "sales", "plain"])
def test_nothing_loads_twice_and_what_was_set_aside_stays_out(db, s3, table):
    before = db.rows("t::text", f"{table} t")
    assert [load(db, s3, table).accepted for _ in range(2)] == [0, 0]
    assert db.rows("t::text", f"{table} t") == before


def test_an_undone_file_stays_out_and_the_one_that_went_with_it_loads_again(db, s3):
    load(db, s3, "undone")
    assert db.rows("id, n", "undone") == [(1, 1), (2, 3)]


def test_an_acceptance_holds(db, s3):
    assert (load(db, s3, "stock").deleted, db.rows("id, n", "stock")) == (3, [(1, 2)])


def test_an_open_reject_comes_back_and_a_closed_one_does_not(db, s3):
    db.run("alter table prices drop constraint small")
    load(db, s3, "prices")
    assert db.rows("id, n", "prices") == [(1, 6), (2, 1), (3, 500), (4, 6)]


def test_a_correction_of_an_older_list_gives_way_to_the_newer_one(db, s3):
    s3.put("prices/prices_2025-12-03.csv", "id,n\n1,3\n2,3\n")
    load(db, s3, "prices")
    assert db.rows("id, n", "prices") == [(1, 6), (2, 3), (4, 6)]


def test_a_file_can_be_corrected_again_and_a_resend_is_known(db, s3):
    s3.put("sales/1.csv", "day,sku\n2026-01-01,again\n")
    load(db, s3, "sales"), load(db, s3, "sales", reload=True)
    s3.put("sales/resent.csv", "day,sku\n2026-01-02,b\n")
    with pytest.raises(Refusal, match="same rows as"):
        load(db, s3, "sales")
    assert db.rows("sku", "sales") == [("again",), ("b",)]


def test_the_watermark_holds(db, shop):
    shop.stock(item(number) | {"lines": []} for number in (1, 9))
    assert shop.load(db, **LINES).inserted == 1
    assert "since" in shop.requests[0].query


@pytest.mark.parametrize("was_rewritten", [False, True])
def test_kept_rows_serve_an_undo(db, s3, was_rewritten):
    # The dump's rows are written by the transaction that restores it, where a real table has those of its loads.
    if not was_rewritten:
        db.run("update bookshop_meta.loads set writers = array(select distinct xmin::text from prices)")
        db.undo(2)
        assert db.rows("id, n", "prices") == [(1, 1), (2, 1)]
    else:
        with pytest.raises(Refusal, match="rewritten or restored"):
            db.undo(2)


def test_the_values_in_its_errors_expire_as_they_would_have(db, s3):
    with_values = "select count(*) from (select error from bookshop_meta.loads union all {}) t where error ~ 'secret'"
    with_values = with_values.format("select error from bookshop_meta.feed_runs")
    db.run("update bookshop_meta.feed_runs set started_at = now()")
    load(db, s3, "plain")
    assert db.one(with_values) == 2
    for table, column in (("loads", "finished_at"), ("feed_runs", "started_at")):
        db.run(f"update bookshop_meta.{table} set {column} = now() - interval '91 days'")
    load(db, s3, "plain")
    assert db.one(with_values) == 0
