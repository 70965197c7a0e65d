"""Lists in child tables, and deletions, which take the children along."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Refusal
from tests.support.database import counts
from tests.support.shop import START, item

LINES = {"lines": "lines"}


@pytest.fixture
def orders(db):
    def create(more=""):
        db.run("drop table if exists lines")
        db.create(f"id integer primary key, value integer, updated_at timestamptz{more}")
        db.run(
            "create table lines (order_id bigint not null references t, _position int, sku text not null, "
            "qty int default 1 check (qty > 0), note jsonb, n serial, _load_id bigint, primary key (order_id, sku))"
        )

    create()
    return create


def order(number, *skus, **fields):
    return item(number) | {"lines": [{"sku": sku} for sku in skus]} | fields


def lines(db):
    return [row[0] for row in db.run("select order_id || sku from lines order by order_id, _position")]


def test_children_are_replaced_with_their_parent(db, orders):
    first = db.load_records(
        [order(1, "b", "a"), order(2, "c"), order(3, "d"), order(4, "e"), order(5, "f")], children=LINES
    )
    assert (lines(db)[:2], first.children) == (["1b", "1a"], {"public.lines": {"inserted": 6, "deleted": 0}})
    changes = [order(1, "a"), order(2), item(3, value=7), order(4, "x", updated_at=START), order(5, "f")]
    receipt = db.load_records(changes, children=LINES)
    assert (lines(db), counts(receipt)) == (["1a", "3d", "4e", "5f"], {"updated": 3, "unchanged": 1, "superseded": 1})
    assert "public.lines: 0 inserted, 1 updated, 2 deleted" in str(receipt)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ([{"sku": "x", "qty": "many"}], "has a child whose qty"),
        ([{"sku": "x", "qty": 0}], "has a child that fails the check"),
        ([{"sku": "x"}, {"sku": "x"}], "has two children with one"),
        ([{"sku": None}], "has a child whose sku"),
        ("x", "is not a list"),
    ],
)
def test_a_bad_child_rejects_its_parent(db, orders, bad, reason):
    db.load_records([order(1, "a")], children=LINES)
    receipt = db.load_records([order(1, value=9, lines=bad), order(2, "b")], children=LINES, max_rejected=1)
    assert (counts(receipt), lines(db), db.rows("value")) == (
        {"inserted": 1, "rejected": 1},
        ["1a", "2b"],
        [(0,), (0,)],
    )
    assert db.rejects()[0][3].startswith(reason)


def test_a_json_file_fills_a_child_table_that_is_added_or_emptied_later(db, s3, orders):
    s3.put("1.json", json.dumps([{"id": 1, "items": [{"code": "a", "order_id": 99}]}]))
    s3.load(db)
    for _ in range(2):
        s3.load(db, children={"items": "lines"}, columns={"items.code": "sku"})
        assert lines(db) == ["1a"]
        assert s3.load(db, children={"items": "lines"}, columns={"items.code": "sku"}).read == 0
        db.run("truncate lines")


def test_a_child_table_needs_a_foreign_key(db, orders):
    db.run("alter table lines drop constraint lines_order_id_fkey")
    with pytest.raises(Refusal, match="foreign key"):
        db.load_records([order(1, "a")], children=LINES)


def test_a_list_that_is_cut_short_is_refused(db, orders):
    with pytest.raises(Refusal, match="cut short"):
        db.load_records([item(1) | {"lines": {"data": [], "has_more": True}}], children={"lines.data": "lines"})


@pytest.mark.parametrize("marks", [False, True])
def test_a_deletion_needs_only_its_key(db, orders, marks):
    orders(", _deleted_at timestamptz" * marks)
    db.load_records([order(1, "a"), order(2, "b"), order(3, "c")], children=LINES)
    deletions = [
        {"id": 1, "gone": "Y"},
        {"id": 2, "gone": 1, "updated_at": START},
        {"id": 9, "gone": True},
        order(3, "c", gone="N"),
    ]
    receipt = db.load_records(deletions, children=LINES, deleted_path="gone")
    assert counts(receipt) == {"updated": 1, "deleted": 1, "superseded": 1, "unchanged": 2}
    assert lines(db) == ["1a", "2b", "3c"][not marks :]


def test_a_deleted_path_that_gives_no_boolean_is_refused(db, orders):
    with pytest.raises(Refusal, match="neither true nor false"):
        db.load_records([item(1) | {"status": "paid"}], deleted_path="status")


def test_a_csv_can_list_deletions(db, orders):
    db.load("id,value,status\n1,1,ok\n2,2,ok\n")
    assert db.load("id,value,status\n1,,void\n", deleted_path="status == 'void'").deleted == 1


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from(["", "a", "ab", "ba", None, "gone"])), max_size=6))
def test_the_children_are_those_of_the_last_record_that_had_the_list(db, orders, nights):
    orders()
    expected = {}
    for number, skus in nights:
        record = item(number) if skus is None else order(number, *skus[:2], gone=skus == "gone")
        db.load_records([record], children=LINES, deleted_path="gone")
        expected[number] = expected.get(number, "") if skus is None else skus.replace("gone", "")
        assert lines(db) == [f"{key}{sku}" for key in sorted(expected) for sku in expected[key]]


@pytest.mark.parametrize("key", ["", ", primary key (order_id, sku)"])
def test_a_column_that_no_record_has_ever_had_stays_and_one_that_is_no_longer_sent_goes(db, key):
    db.create("id integer primary key, value integer, updated_at timestamptz")
    db.run(f"create table lines (order_id int references t, sku text, qty int, discount int, packed_by text{key})")

    def send(*children):
        db.load_records([item(1) | {"lines": list(children)}], children=LINES)
        return db.rows("sku, qty, discount, packed_by", "lines")

    send({"sku": "a", "qty": 1}, {"sku": "b", "qty": 1, "discount": 5})
    db.run("update lines set packed_by = 'robot' where sku = 'a'")
    assert send({"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}) == [("a", 1, None, "robot"), ("b", 2, None, None)]


@settings(max_examples=15)
@given(lists=st.lists(st.lists(st.sampled_from("aab"), max_size=4), min_size=2, max_size=3))
def test_children_with_no_key_may_repeat(db, lists):
    db.create("id integer primary key, value integer, updated_at timestamptz", before="drop table if exists lines")
    db.run("create table lines (order_id int references t, sku text)")
    for skus in lists:
        db.load_records([order(1, *skus), order(2, "a")], children=LINES)
        assert db.run("select order_id, sku from lines order by 1, 2") == [
            *((1, each) for each in sorted(skus)),
            (2, "a"),
        ]
    db.run("drop table lines")


def test_a_purge_that_empties_the_child_table_brings_no_purged_order_back(db, orders, shop):
    shop.stock([order(0, "a"), *map(order, range(1, 20))])
    shop.load(db, children=LINES)
    db.run("truncate lines; delete from t where id < 10")
    shop.items.put(order(20, "b"))
    shop.load(db, children=LINES)
    assert (db.run("select min(id), count(*) from t"), lines(db)) == ([(10, 11)], ["20b"])


def test_a_person_who_is_erased_from_an_apis_table_stays_blanked_in_a_full_read(db, orders, shop):
    orders(", email text")
    shop.stock([order(1, "a", email="zoe@example.com"), order(2, "b", email="bo@example.com")])
    shop.load(db, children=LINES, personal=["email"])
    db.erase_person("zoe@example.com")
    shop.load(db, children=LINES, personal=["email"], reload=True)
    assert (db.rows("id, email"), lines(db)) == ([(1, None), (2, "bo@example.com")], ["1a", "2b"])
