"""A warehouse that version 8 of `bookshop_meta` wrote opens whole, with its history, erasure, undos and rejects."""

from pathlib import Path

import pytest

from bookshop_ingest.ledger import schema
from tests.support.shop import item

FOLDER = Path(__file__).parent / "version_8"
FEEDS = {
    "prices": {"max_rejected": 2},
    "stock": {"snapshot": True, "history": True},
    "undone": {},
    "customers": {},
    "sales": {"replace_by": "day"},
    "day_first": {},
    "counted": {},
    "weekly": {"on_repeat": "skip"},
}
KEPT = {
    "loads": "load_id, source, outcome, read, inserted, rejected, watermark, error, undone_by, children, valid_from",
    "feed_runs": "feed_run_id, feed_id, source, outcome, started_at, finished_at, receipt, error, is_task_gone",
    "open_rejects": "load_id, row_number, raw::text",
    "kept_rows": "id, load_id, rows::text, writers",
    "deliveries": "delivery_id, name, arrived_at, digest",
    "erasures": "load_id, value_hash, key_hashes",
    "traces": "id, load_id, hashes",
}


@pytest.fixture(autouse=True)
def version_8(db, s3):
    db.run((FOLDER / "warehouse.sql").read_text())
    # The dump is older than the times for which rejects and rows are kept.
    db.run("update bookshop_meta.loads set started_at = now(), finished_at = now()")
    db.run("update bookshop_meta.kept_rows set kept_at = now()")
    # The dump's rows are written by the transaction that restores it, where a real table has those of its loads.
    db.run("update bookshop_meta.loads set writers = writers || array(select distinct xmin::text from prices)")
    s3.fill_as_recorded(db, "upgrade8/", FOLDER / "bucket")


def load(db, s3, table, **options):
    return s3.load(db, f"{table}/", table=table, **FEEDS.get(table, {}) | options)


def states(db):
    days = "extract(day from _valid_from), extract(day from _valid_to)"
    return db.run(f"select n, {days} from stock_history where id = 1 order by 2")


def test_nothing_in_the_ledger_is_lost(db):
    before = {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()}
    with db.connect(autocommit=True) as connection:
        schema.upgrade_ledger(connection)
    assert all(before.values())
    assert {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()} == before


@pytest.mark.parametrize("table", FEEDS)
def test_nothing_loads_twice_or_is_asked_about(db, s3, table):
    before = db.rows("t::text", f"{table} t")
    assert [load(db, s3, table).accepted for _ in range(2)] == [0, 0]
    assert db.rows("t::text", f"{table} t") == before


def test_the_history_goes_on_and_an_old_load_can_be_taken_out_of_it(db, s3):
    s3.put("stock/stock_2025-12-04.csv", "id,n\n1,8\n2,5\n3,5\n")
    load(db, s3, "stock")
    assert states(db) == [(5, 1, 2), (6, 2, 3), (7, 3, 4), (8, 4, None)]
    db.undo(4)
    assert states(db) == [(5, 1, 3), (7, 3, 4), (8, 4, None)]


def test_an_erasure_holds(db, s3):
    load(db, s3, "customers", reload=True)
    assert db.rows("id, email", "customers") == [(2, "ann@example.org")]


def test_a_file_that_was_still_to_mend_an_undos_rows_does_so(db, s3):
    load(db, s3, "mending")
    assert db.rows("id, n", "mending") == [(1, 1), (2, 9), (3, 3)]


def test_its_traces_and_kept_rows_serve_an_undo(db):
    db.undo(15)
    assert db.rows("id, n", "confirmed") == [(1, 1), (2, 9), (3, 3)]


def test_an_open_reject_comes_back_and_a_closed_one_does_not(db, s3):
    db.run("alter table prices drop constraint small")
    load(db, s3, "prices")
    assert db.rows("id, n", "prices") == [(1, 6), (2, 1), (3, 500), (4, 6)]


def test_the_watermark_holds(db, shop):
    shop.stock(item(number) | {"lines": []} for number in (1, 9))
    assert shop.load(db, table="orders", children={"lines": "lines"}).inserted == 1
    assert "since" in shop.requests[0].query
