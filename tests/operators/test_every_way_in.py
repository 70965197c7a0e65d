"""The same rows give the same table, rejects and receipt, however they come."""

import json
import subprocess
import sys

import pytest

from bookshop import (
    BookshopApiHook,
    BookshopApiToWarehouseOperator,
    BookshopExportToWarehouseOperator,
    BookshopFilesToWarehouseOperator,
    BookshopWarehouseHook,
)
from bookshop_ingest.common.receipt import COUNTS
from bookshop_local.standin.web import json_response
from tests.support.context import run
from tests.support.files import as_csv, as_json_lines

HEADER = ("sku", "title", "quantity", "updated_at")
ROWS = [
    ("a", "Emma", "1", "2026-01-01T10:00:00Z"),
    ("b", None, "2", "2026-01-01T10:00:00Z"),
    ("", "No key", "3", "2026-01-01T10:00:00Z"),
    ("c", "Not a number", "many", "2026-01-01T10:00:00Z"),
    ("d", "Breaks a check", "-1", "2026-01-01T10:00:00Z"),
    ("a", "Emma, older", "1", "2025-01-01T10:00:00Z"),
]
OPTIONS = {"table": "t", "max_rejected": 3}


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def by_file_operator(rows, db, s3, api):
    s3.put("a.csv", as_csv(rows))
    run(BookshopFilesToWarehouseOperator(task_id="load", prefix=s3.prefix, **OPTIONS))


def by_file_hook(rows, db, s3, api):
    BookshopWarehouseHook().copy_into(s3.put("a.csv", as_csv(rows)), **OPTIONS)


def by_command(rows, db, s3, api):
    command = ["-m", "bookshop_local", "load", db.write(as_csv(rows)), "--table", "t", "--max-rejected", "3", "--json"]
    assert json.loads(subprocess.run([sys.executable, *command], capture_output=True, check=True).stdout)["read"]


def by_records_hook(rows, db, s3, api):
    BookshopApiHook().load_to_warehouse(records(rows), **OPTIONS)


def by_pages(rows, db, s3, api):
    api.respond = lambda request: json_response({"data": records(rows), "next_cursor": None})
    run(BookshopApiToWarehouseOperator(task_id="load", endpoint="items", **OPTIONS))


def export(content, api):
    api.api.exports.seconds, api.api.exports._content = 0, lambda order: content
    run(BookshopExportToWarehouseOperator(task_id="load", endpoint="items", poll_interval=0.01, **OPTIONS))


def by_csv_export(rows, db, s3, api):
    export(as_csv(rows).encode(), api)


def by_json_export(rows, db, s3, api):
    export(as_json_lines(rows), api)


@pytest.fixture(autouse=True)
def table(db):
    db.create("sku text primary key, title text, quantity integer check (quantity >= 0), updated_at timestamptz")


@pytest.mark.parametrize(
    "way", [by_file_operator, by_file_hook, by_command, by_records_hook, by_pages, by_csv_export, by_json_export]
)
def test_each_way_gives_the_same_result(db, s3, api, way):
    way([HEADER, *ROWS], db, s3, api)
    assert db.rows("sku, title, quantity") == [("a", "Emma", 1), ("b", None, 2)]
    assert [reject[1:] for reject in db.rejects()] == [
        ("sku", "", "is empty, but the column is required"),
        ("quantity", "many", "is not a number"),
        ("quantity", "-1", "fails the check (quantity >= 0)"),
    ]
    assert db.rows(", ".join(COUNTS), "bookshop_meta.loads") == [(6, 2, 0, 0, 1, 3, 0)]


@pytest.mark.parametrize("way", [by_file_operator, by_csv_export])
def test_a_csv_is_trimmed_and_leaves_the_columns_that_it_lacks(db, s3, api, way):
    db.run("insert into t values ('a', 'Emma', 1, '2026-01-01Z')")
    way([("sku", "quantity"), (" a ", "2")], db, s3, api)
    assert db.rows("sku, title, quantity, updated_at is not null") == [("a", "Emma", 2, True)]
