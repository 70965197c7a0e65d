"""The queries of docs/ledger.md run, and its lists match the schema."""

import re

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.manual import NAMED, PAGES, ROOT

PAGE = PAGES[ROOT / "docs/ledger.md"]


def test_the_queries_find_a_refusal_a_reject_and_a_rows_file(db):
    table = parse_ddl("load_shelf.sql", NAMED["dags/sql/load_shelf.sql"])
    file = db.write(NAMED["shelf.csv"], "shelf.csv")
    with pytest.raises(Refusal) as refusal:
        db.load(file, table=table)
    db.load(file, table=table, max_rejected=1)

    [(_, *problem)] = db.run(NAMED["recent problems"])
    assert problem == ["public.shelf", str(file), "refused", refusal.value.headline, True]
    [(table_name, column, _, rejects)] = db.run(NAMED["rejects by reason"])
    assert (table_name, column, rejects) == ("public.shelf", "quantity", 1)
    [(source, *_)] = db.run(NAMED["where a row came from"])
    assert source == str(file)


def test_every_table_and_view_is_listed_and_every_listed_column_exists(db):
    db.create("id integer")
    columns = db.run(
        "select table_name, column_name from information_schema.columns where table_schema = 'bookshop_meta'"
    )
    assert {table for table, _ in columns if f"`{table}`" not in PAGE} == set()

    lists = re.findall(r"^`(\w+)` has one row.*\n\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    listed = {
        (table, column)
        for table, rows in lists
        for row in rows.splitlines()
        for column in re.findall(r"`(\w+)`", row.split("|")[1])
    }
    assert len(lists) >= 5
    assert listed - set(columns) == set()
