"""Erasing a customer."""

import json

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.database import counts, found_in_a_dump

EMAIL, ADDRESS = "Zoë.O'Hara+x@example.com", "1 Rare Street"
ORDERS = "id integer primary key, email text, address text, qty integer check (qty > 0), _load_id bigint"
OPTIONS = {"history": True, "children": {"lines": "lines"}, "max_rejected": 9}


def order(number, email=EMAIL, address=ADDRESS, qty=1):
    return {"id": number, "email": email, "address": address, "qty": qty, "lines": [{"note": f"for {address}"}]}


def other(number, qty=1):
    return order(number, "other@example.com", "Elsewhere", qty)


def send(db, s3, *orders, **options):
    s3.put(f"{len(s3.bucket.files(s3.prefix))}.jsonl", "".join(json.dumps(each) + "\n" for each in orders))
    return s3.load(db, **OPTIONS | options)


def traces(stack):
    return found_in_a_dump(stack, "hara+x", ADDRESS)


@pytest.fixture
def last_load(db, s3):
    """She is in rows, children, states, kept rows and rejects, and one of her orders has passed to someone else."""
    db.create(ORDERS)
    db.run("create table lines (order_id integer references t, note text)")
    send(db, s3, order(1), order(2, EMAIL.upper()), order(3), other(4), order(5, qty="many"), other(6, qty=0))
    changes = order(1, qty=2), order(3, "new@example.com", "Far"), other(4, qty=2), order(2, None, qty=0)
    return send(db, s3, *changes).load_ids[0]


def test_nothing_of_her_is_left_and_nothing_brings_her_back(db, s3, stack, last_load):
    preview = db.erase("email", EMAIL.lower(), dry_run=True)
    assert len(traces(stack)) == 2
    assert db.erase("email", EMAIL.lower()) == preview
    assert "2 rows of public.t, 2 rows of public.lines, 4 states in public.t_history" in preview
    assert "Whole rows go" in preview
    assert "personal=" in preview
    assert preview.endswith("marts until they are rebuilt, exports, partners' files, logs or backups.")
    assert (traces(stack), db.rows("id"), db.rows("raw ->> 'id'", "bookshop_meta.rejects")) == (
        [],
        [(3,), (4,)],
        [("6",)],
    )
    assert db.run("select mode, read from bookshop_meta.loads order by load_id") == [
        ("merge", 6),
        ("merge", 4),
        ("erase", 0),
    ]

    assert s3.load(db, **OPTIONS).read == 0
    assert "1 given their earlier values" in db.undo(last_load)
    receipt = send(db, s3, order(7), order(1, "hidden"), order(8, qty=0), other(9) | {"qty": EMAIL}, other(10))
    assert counts(receipt) == {"inserted": 1, "superseded": 3, "rejected": 1}
    assert "Rows of what has been erased, left out: 3" in receipt.notes
    s3.load(db, reload=True, **OPTIONS)
    db.run("truncate t cascade")
    s3.load(db, **OPTIONS)
    assert (traces(stack), db.rows("id, qty")) == ([], [(4, 1), (10, 1)])


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("", {}),
        ("", {"replace_by": "day"}),
        *(("primary key", each) for each in ({}, {"replace_by": "day"}, {"snapshot": True})),
    ],
    ids=str,
)
def test_each_kind_of_table_stays_green_and_can_be_undone(db, s3, key, options):
    db.create(f"id integer {key}, customer bigint, day date, _load_id bigint")
    rows = [f"{n},{42 if n < 2 else n},2025-12-01\n" for n in range(12)]
    for content in (rows[:10], rows[:11]):
        s3.put("a.csv", "id,customer,day\n" + "".join(content))
        load = s3.load(db, on_change="replace", **options).load_ids[0]
    db.erase("customer", "042")
    assert s3.load(db, **options).read == 0
    db.undo(load)
    assert db.rows("id") == [(n,) for n in range(2, 10)]
    s3.put("a.csv", "id,customer,day\n" + "".join(rows) + "20,42,2025-12-01\n")
    s3.load(db, on_change="replace", **options)
    assert db.rows("id") == [(n,) for n in range(2, 12)]


def test_a_key_is_known_however_it_is_spelt_and_a_value_that_is_not_there_is_remembered(db):
    db.create("id uuid, n numeric, at timestamptz, email text, primary key (id, n, at)")
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    db.load(f"id,n,at,email\n{uuid},1.50,2026-01-01T01:00+01:00,a\n{uuid},2,2026-01-01,b\n")
    assert "1 rows of public.t" in db.erase("email", "A")
    assert "Nothing has the value" in db.erase("email", "c")
    receipt = db.load(f"id,n,at,email\n{uuid.upper()},01.5,2026-01-01,x\n{uuid},3,2026-01-01, C\n")
    assert counts(receipt) == {"superseded": 2}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("mail", EMAIL), "has no column mail"),
        (("email", " "), "value is empty"),
        (("id", EMAIL), "is no integer"),
        (("note", EMAIL, "lines"), "erase those from public.t"),
        (("email", EMAIL), "invoices refers to those rows"),
    ],
)
def test_a_refusal_changes_nothing_and_does_not_repeat_the_value(db, last_load, arguments, cause):
    db.run("create table invoices (order_id integer references t); insert into invoices values (1)")
    with pytest.raises(Refusal, match=cause) as refused:
        db.erase(*arguments)
    assert (EMAIL in str(refused.value), db.one("select count(*) from t")) == (False, 4)


@pytest.mark.parametrize("change", ["drop email", "rename email to mail"])
def test_the_feed_goes_on_without_the_column_that_was_erased_by(db, s3, last_load, change):
    db.erase("email", EMAIL)
    db.run(f"alter table t {change}")
    columns = {"email": "mail" if "rename" in change else None}
    assert send(db, s3, order(1), other(7), columns=columns).inserted == 1
    if "rename" in change:
        assert send(db, s3, order(8), columns=columns).inserted == 0


def test_a_short_number_counts_only_in_its_own_column(db):
    db.create("id integer primary key, age integer, qty integer")
    db.load("id,age,qty\n42,30,1\n7,42,many\n", max_rejected=1)
    assert "still stands" not in db.erase("id", "42")
    assert counts(db.load("id,age,qty\n8,42,1,ragged\n9,42,1\n", max_rejected=1)) == {"inserted": 1, "rejected": 1}
    assert db.one("select count(*) from bookshop_meta.rejects where raw::text like '%42%'") == 2


def test_a_reject_that_has_the_value_as_a_word_is_counted_without_its_cells(db, stack):
    db.create("id integer primary key, email text, qty integer")
    ragged = f"id,email,qty\n1,a@example.com,1\n12;{EMAIL};40\n2,x{EMAIL.replace('+x', '')},many\n"
    db.load(ragged, max_rejected=2)
    db.erase("email", EMAIL)
    assert db.load(ragged + "3,b,1\n", max_rejected=2).rejected == 2
    assert traces(stack) == []
    assert [raw == {} for (raw,) in db.run("select raw from bookshop_meta.rejects order by load_id, row_number")] == [
        True,
        False,
    ] * 2


def test_a_dropped_field_is_in_no_reject(db):
    db.create("id integer primary key, qty integer")
    db.load(
        "id,NI number,qty\n1,QQ123456C,many\n2,QQ123456C,1,more\n3,x,1\n", columns={"ni_number": None}, max_rejected=2
    )
    db.load_records([{"id": 4, "qty": "x", "staff": {"ni": "QQ123456C"}}], columns={"staff.ni": None}, max_rejected=1)
    assert db.run("select count(*), bool_or(r::text like '%QQ12%') from bookshop_meta.rejects r") == [(3, False)]


def test_it_outlasts_a_rename_and_a_new_table_of_that_name(db, s3):
    table = parse_ddl("t.sql", "create table if not exists t (id integer primary key, email text)")
    s3.put("1.csv", f"id,email\n1,{EMAIL}\n2,b\n")
    s3.load(db, table=table)
    db.erase("email", EMAIL)
    db.run("alter table t rename to t_old")
    s3.load(db, table=table)
    assert db.rows("id") == [(2,)]


def test_it_is_applied_again_after_a_restore(db, s3):
    db.create("id integer primary key, email text, _load_id bigint")
    s3.put("1.csv", f"id,email\n1,{EMAIL}\n2,b\n")
    s3.load(db)
    db.run("create table dump as table t")
    s3.put("2.csv", "id,email\n3,c\n")
    s3.load(db)
    db.erase("email", EMAIL)
    db.run("truncate t; insert into t table dump")
    with pytest.raises(Refusal, match="--restored") as asked:
        s3.load(db)
    assert "erased again" in db.accept(asked.value.load_id, restored=True)
    s3.load(db)
    assert db.rows("id") == [(2,), (3,)]
