"""Erasing a customer."""

import json
import subprocess

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.database import libpq_environment
from bookshop_local import packages
from tests.support.database import counts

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


def traces(db, stack):
    """What a whole dump has of the customer."""
    environment = libpq_environment(stack.warehouse | {"dbname": "pooled"})
    dump = subprocess.run([packages.postgres_bin() / "pg_dump"], env=environment, capture_output=True, check=True)
    return [text for text in ("hara+x", ADDRESS.lower()) if text in dump.stdout.decode().lower()]


@pytest.fixture
def last_load(db, s3):
    """She is in rows, children, states, kept rows and rejects, and one of her orders no longer names her."""
    db.create(ORDERS)
    db.run("create table lines (order_id integer references t, note text)")
    send(db, s3, order(1), order(2, EMAIL.upper()), order(3), other(4), order(5, qty="many"), other(6, qty=0))
    return send(db, s3, order(1, qty=2), order(3, "new@example.com"), other(4, qty=2), order(2, None, qty=0)).load_ids[
        0
    ]


def test_nothing_of_her_is_left_and_nothing_brings_her_back(db, s3, stack, last_load):
    preview = db.erase("email", EMAIL.lower(), dry_run=True)
    assert len(traces(db, stack)) == 2
    assert db.erase("email", EMAIL.lower()) == preview
    assert "3 rows of public.t, 3 rows of public.lines, 5 states in public.t_history" in preview
    assert preview.endswith("marts until they are rebuilt, exports, partners' files, logs or backups.")
    assert (traces(db, stack), db.rows("id"), db.rows("raw ->> 'id'", "bookshop_meta.rejects")) == (
        [],
        [(4,)],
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
    assert counts(receipt) == {"inserted": 1, "superseded": 4}
    assert "Rows of what has been erased, left out: 4" in receipt.notes
    s3.load(db, reload=True, **OPTIONS)
    db.run("truncate t cascade")
    s3.load(db, **OPTIONS)
    assert (traces(db, stack), db.rows("id, qty")) == ([], [(4, 1), (10, 1)])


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
    s3.put("a.csv", "id,customer,day\n" + "".join(rows) + "20,42,2025-12-01,and more\n")
    s3.load(db, on_change="replace", **options)
    assert db.rows("id") == [(n,) for n in range(2, 12)]


def test_a_key_is_known_however_it_is_spelt_and_a_value_that_is_not_there_is_remembered(db):
    db.create("id uuid, n numeric, at timestamptz, email text, primary key (id, n, at)")
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    db.load(f"id,n,at,email\n{uuid},1.50,2026-01-01T01:00+01:00,a\n{uuid},2,2026-01-01,b\n")
    assert "1 rows of public.t" in db.erase("email", "A")
    assert "0 rows of public.t" in db.erase("email", "c")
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


def test_a_column_that_was_erased_by_cannot_be_renamed_unnoticed(db, s3, last_load):
    db.erase("email", EMAIL)
    db.run("alter table t rename email to mail")
    with pytest.raises(Refusal, match="so they could load again"):
        s3.load(db, **OPTIONS)
    db.run("update bookshop_meta.erasures set column_name = 'mail'")
    assert send(db, s3, order(7), columns={"email": "mail"}).inserted == 0
