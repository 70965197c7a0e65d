"""Layouts, moves and late files that could leave a wrong table behind a green run."""

import json

import pytest

from bookshop_ingest.common.errors import Refusal
from tests.support.files import as_zip

KEYED = "sku text primary key, qty integer"


@pytest.mark.parametrize(
    "names",
    [
        ["day=2026-01-02/store=1/p.csv", "day=2026-01-02/store=2/p.csv"],
        ["dt=2026-01-02/uk/p.csv", "dt=2026-01-02/us/p.csv"],
        ["d2/uk/p.csv", "d2/7/p.csv", "d2/_SUCCESS", "d2/empty.csv"],
    ],
)
def test_the_partitions_of_a_snapshot_load_together(db, s3, names):
    db.create(KEYED)
    for number, name in enumerate(names):
        s3.put(name, f"sku,qty\n{number},1\n" * (number < 2))
    assert s3.load(db, snapshot="folder").inserted == 2


def test_numbered_folders_that_may_be_parts_or_snapshots_are_refused(db, s3):
    db.create(KEYED)
    s3.put("run=1/p.csv", "sku,qty\na,1\n")
    with pytest.raises(Refusal, match="_SUCCESS"):
        s3.load(db, snapshot="folder")


def test_archiving_a_snapshot_file_by_file_changes_nothing(db, s3):
    db.create(KEYED)
    for day in (1, 2):
        for sku in "ab":
            s3.put(f"d{day}/{sku}.csv", f"sku,qty\n{sku},{day}\n")
        s3.load(db, snapshot="folder")
    for name in ("d1/a.csv", "d1/b.csv", "d2/a.csv", "d2/b.csv"):
        s3.move(name, f"archive/{name}")
        s3.load(db, snapshot="folder", max_deleted=1)
        assert db.rows() == [("a", 2), ("b", 2)]


def test_a_move_that_takes_a_value_from_the_name_doubles_nothing(db, s3):
    db.create("sku text, region text")
    s3.put("region=uk/s.csv", "sku\na\n")
    s3.load(db)
    s3.move("region=uk/s.csv", "archive/s.csv")
    s3.load(db)
    assert db.rows() == [("a", "uk")]


def test_a_standing_on_repeat_doubles_nothing_when_the_ledger_is_lost(db, s3):
    db.create("sku text, qty integer")
    s3.put("s.csv", "sku,qty\na,1\n")
    s3.load(db, on_repeat="load")
    db.run("drop schema bookshop_meta cascade")
    with pytest.raises(Refusal, match="already"):
        s3.load(db, on_repeat="load")


def test_a_late_file_does_not_bring_back_a_deleted_row(db, s3):
    db.create(f"{KEYED}, _load_id bigint")
    for number, record in enumerate([{"qty": 1}, {"qty": 2}, {"gone": True}]):
        s3.put(f"{number}.jsonl", json.dumps({"sku": "a", **record}))
    s3.load(db, deleted_path="gone", skip=["1.jsonl"])
    s3.load(db, deleted_path="gone")
    assert db.rows() == []


def test_a_late_file_fills_a_column_that_the_newer_one_lacks(db, s3):
    db.create(f"{KEYED}, price integer, updated_at date")
    s3.put("1.csv", "sku,qty,price,updated_at\na,1,7,2026-01-01\n")
    s3.put("2.csv", "sku,qty,updated_at\na,2,2026-01-02\n")
    s3.load(db, skip=["1.csv"])
    s3.load(db)
    assert db.rows("qty, price, updated_at::text") == [(2, 7, "2026-01-02")]


@pytest.mark.parametrize(
    ("files", "row"),
    [
        (["sku,name,q,updated_at\na,old,2,2026-01-01\n", "sku,name,p,updated_at\na,new,1,2026-01-02\n"], ("new", 1, 2)),
        (['{"sku": "a", "q": 2}', '{"sku": "a", "p": 1}'], (None, 1, 2)),
    ],
)
def test_two_feeds_fill_their_own_columns(db, s3, files, row):
    db.create("sku text primary key, name text, p integer, q integer, updated_at date")
    for name, content in zip("ba", files, strict=True):
        s3.put(name, content)
    for name in "ab":
        s3.load(db, pattern=name)
    assert db.rows("name, p, q") == [row]


def test_an_edit_and_a_purge_are_not_taken_for_a_restore(db, s3):
    db.create("sku text, qty integer")
    s3.put("a.csv", "sku,qty\na,1\nb,3\n")
    s3.put("b.csv", "sku,qty\nc,5\n")
    s3.load(db)
    db.run("delete from t where sku = 'a'; update t set qty = qty * 2")
    with pytest.raises(Refusal, match="truncate"):
        s3.load_after_a_restore(db)
    assert db.rows() == [("b", 6), ("c", 10)]


def test_a_table_that_was_emptied_and_filled_by_hand_is_noticed(db, s3):
    db.create("sku text, _load_id bigint")
    s3.put("a.csv", "sku\na\n")
    s3.load(db)
    db.run("truncate t; insert into t values ('x')")
    s3.load_after_a_restore(db)
    assert db.rows("sku") == [("a",), ("x",)]


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        ("East,a,7\nNorth,a,1\nNorth,b,2\nNorth Total,,3", 3),
        ("North,a,1\nNorth,b,2\nSouth,a,5\nSouth,b,6\nNorth Total,,3\nSouth Total,,11", 4),
        ("Shell,40,1.50\nTotal,35,1.50\nBP,20,1.40", 3),
        ("Emma,Austen,1\nTotal,Motoya,1", 2),
        ("x,,.50\ny,,.75\nTotal,,1.25", 2),
    ],
)
def test_totals_are_told_from_data(db, rows, count):
    db.create("a text, b text, c numeric")
    assert db.load(f"a,b,c\n{rows}\n").inserted == count


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\nx,1,0\ny,2,0\nGrand Total,900,0\n", 'ignore_rows=["Grand Total"]'),
        ("a,b,c\nx,,1\ny,,2\nTotal,,9\nPrinted by,Ann,\n", "matches no column's sum"),
        ('a,b,c\nAmis,"Money,1\n\n50 Cent,Hustle,4\rCole,LP 12",2\n', "quoting="),
        (as_zip({"1.csv": "a,b,c\nx,y,1\n", "2.csv": "x,z,2\n"}), "without a header"),
        ('{"error": "access denied", "details": []}', "names no column"),
        ("a,b,c\nCafé,Zoë,1\nSøren,".encode() + b"\xe9,2\n", "is not utf-8"),
    ],
    ids=range(6),
)
def test_a_doubtful_file_is_refused(db, content, message):
    db.create("a text, b text, c numeric")
    assert message in str(db.refusal(content, encoding="cp1252"))
