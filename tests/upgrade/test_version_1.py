"""A warehouse that version 1 of `bookshop_meta` wrote opens whole. It has every kind of load in it."""

import gzip
from pathlib import Path

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.feeds.files import load_file
from bookshop_ingest.ledger import schema
from bookshop_ingest.ledger.reject_report import rejects_csv
from bookshop_plugins.audit import store
from tests.support.shop import item

FOLDER = Path(__file__).parent / "version_1"
FEEDS = {
    "merged": {"max_rejected": 1, "encoding": "cp1252"},
    "appended": {"on_change": "replace"},
    "grown": {"on_change": "append"},
    "snapshot": {"snapshot": True},
    "emptied": {},
    "one_sheet": {"folder": "sheets/", "sheet": "Sheet2"},
}
TABLES = [*FEEDS, "refused", "two_sheets", "lone", "records", "pages", "exported"]
KEPT = {
    "loads": "load_id, table_name, source, outcome, read, rejected, watermark, etag, digest, voided, error, task_id",
    "rejects": "load_id, row_number, cause, column_name, value, reason, raw::text",
    "audit_events": "*",
}


@pytest.fixture(autouse=True)
def version_1(db, s3):
    db.run((FOLDER / "warehouse.sql").read_text())
    # The dump is older than the time for which rejects are kept.
    db.run("update bookshop_meta.loads set finished_at = now()")
    s3.fill_as_recorded(db, "upgrade/", FOLDER / "bucket")


def load(db, s3, table, **options):
    return s3.load(db, **{"folder": f"{table}/", "table": table} | FEEDS.get(table, {}) | options)


def contents(db):
    return {table: db.run(f"select t::text from {table} t order by 1") for table in TABLES}


def test_no_load_reject_or_event_is_lost(db):
    before = {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()}
    with db.connect(autocommit=True) as connection:
        schema.upgrade_ledger(connection)
        assert [event["task_id"] for event in store.due(connection, 9)] == ["task_3"]
        assert b"merged/1.csv,4,id,x,is not a number" in b"".join(rejects_csv(connection, 1))
    assert {table: db.rows(columns, f"bookshop_meta.{table}") for table, columns in KEPT.items()} == before


def test_nothing_loads_twice(db, s3):
    before = contents(db)
    for _ in range(2):
        assert {table: load(db, s3, table).load_ids for table in FEEDS} == dict.fromkeys(FEEDS, ())
    assert load_file(db.destination("lone"), "", s3.bucket, "upgrade/lone/2026-01-01/a.parquet").load_ids == ()
    with pytest.raises(Refusal, match=r"bad\.csv"):
        load(db, s3, "refused")
    assert contents(db) == before


@pytest.mark.parametrize("table", ["pages", "exported"])
def test_a_watermark_holds(db, shop, table):
    shop.stock(map(item, range(7)))
    assert shop.load(db, table=table).inserted == 1
    assert shop.requests[0].query["since"] == "2026-01-01T04:00:00Z"


def test_its_files_can_be_moved_copied_corrected_and_reloaded(db, s3):
    s3.move("merged/1.csv", "merged/archive/1.csv")
    assert load(db, s3, "merged").load_ids == ()
    s3.put("appended/again.csv.gz", gzip.compress(b"day,name\n2026-01-02,b\n", mtime=0))
    s3.put("appended/1.csv", "day,name\n2026-01-01,mended\n")
    load(db, s3, "appended", on_repeat="skip"), load(db, s3, "appended", reload=True)
    assert db.rows("name", "appended") == [("b",), ("mended",)]
    s3.put("snapshot/4.csv", "id,name\n1,a\n2,B\n3,C\n5,e\n")
    assert load(db, s3, "snapshot").inserted == 1


def test_a_reload_brings_the_sheet_that_it_had_passed_over(db, s3):
    for sheet in ("Sheet1", "Sheet2"):
        load(db, s3, "two_sheets", folder="workbook/", sheet=sheet, reload=True)
    assert load(db, s3, "two_sheets", folder="workbook/", sheet="Sheet1").load_ids == ()
    assert db.rows("name", "two_sheets") == [("a",), ("b",)]


def test_the_changelogs_query_lists_the_feeds_in_windows_1252(db, project):
    changelog = (project.root / "CHANGELOG.md").read_text()
    query = changelog.split("<!-- feeds in Windows-1252 -->\n```sql")[1].split("```")[0]
    assert db.run(query) == [("public.merged", "nightly", "load_merged")]
