"""A database's full reads use the cache of lines, which never changes a result."""

import random
from contextlib import suppress

import pytest
from airflow.sdk.exceptions import AirflowFailException

import bookshop
from bookshop_ingest.cells import csv_lines
from bookshop_ingest.load import unchanged
from bookshop_ingest.load.incoming.database import IncomingRows
from tests.support.database import counts

SOURCE = "id integer primary key, name varchar(20), price decimal(6, 2), updated_at timestamp null"
TABLE = "id integer primary key, name varchar(5), price numeric(6, 2), updated_at timestamptz, _load_id bigint"
VALUES = {
    "name": ["null", "''", "'a,\"b'", "'a\nb'", "'too long'"],
    "price": ["null", "1.5", "2"],
    "updated_at": ["null", "'2026-01-01'", "'2026-01-05'", "'2026-01-09'"],
}


@pytest.fixture(params=["postgresql", "mysql"])
def erp(request):
    source = request.getfixturevalue(request.param)
    source.run(f"create table shop.items ({SOURCE})")
    rows = ", ".join(f"({number}, 'a', 1, '2026-01-0{number}')" for number in range(1, 10))
    source.run(f"insert into shop.items values {rows}")
    return source


@pytest.mark.parametrize("snapshot", [True, False])
def test_a_feed_has_the_same_table_receipt_rejects_and_watermark_without_it(db, erp, monkeypatch, snapshot):
    db.create(TABLE, before=f"create table uncached ({TABLE})")
    chance, spared, save = random.Random(snapshot), [], unchanged.RowCache.save
    monkeypatch.setattr(unchanged.RowCache, "save", lambda own, *rest: (spared.append(own.spared), save(own, *rest)))

    def night(table, edit):
        if edit:
            db.run(edit.format(table))
        options = {"source": "shop.items", "table": table, "snapshot": snapshot, "max_rejected": 9}
        receipt = None
        with suppress(AirflowFailException):
            receipt = bookshop.BookshopSqlToWarehouseOperator(task_id=table, conn_id="erp", **options).load_now()
        rejects = db.run(f"""
            select identity, reason, closed_by is null from bookshop_meta.rejects natural join bookshop_meta.loads
            where table_name = 'public.{table}' order by load_id, row_number
        """)
        notes = receipt and [note.replace(f"public.{table}", "") for note in receipt.notes]
        summary = receipt and (counts(receipt), receipt.watermark, notes)
        return summary, rejects, db.rows("id, name, price, updated_at", table)

    for number in range(10, 22):
        edit = chance.choice([None] * 5 + ["update {} set price = 7 where id = 3"])
        with monkeypatch.context() as patch:
            patch.setattr(IncomingRows, "is_long", False)
            expected = night("uncached", edit)
        assert night("t", edit) == expected
        column, row = chance.choice(list(VALUES)), chance.randrange(1, number)
        erp.run(f"update shop.items set {column} = {chance.choice(VALUES[column])} where id = {row}")
        others = [f"delete from shop.items where id = {row + 1}", f"insert into shop.items (id) values ({number})"]
        erp.run(chance.choice(others))
    assert sum(map(bool, spared)) >= 5


def test_a_mirror_splits_only_the_lines_that_have_changed(db, erp, monkeypatch):
    mirror = bookshop.BookshopMirrorOperator(task_id="mirror", conn_id="erp", schema="shop", into="raw")
    monkeypatch.setattr(unchanged, "FEWEST_ROWS", 0)
    mirror.load_now()
    erp.run("update shop.items set name = 'b' where id = 2")
    seen, split = [], csv_lines._split
    monkeypatch.setattr(csv_lines, "_split", lambda lines, names: (seen.append(len(lines)), split(lines, names))[1])
    assert counts(mirror.load_now()) == {"updated": 1, "unchanged": 8}
    assert seen == [1]
