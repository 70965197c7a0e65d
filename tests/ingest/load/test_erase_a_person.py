"""`personal=`: a person is blanked everywhere, and her sales stay."""

import json

import pytest

from bookshop_ingest.common.errors import Refusal
from tests.support.database import counts, found_in_a_dump

EMAIL, NAME, STREET, PHONE, FRIEND = "zoë@example.com", "Zoë Rarename", "1 Rare Street", "07700900123", "Uncle Seldom"
HERS = (EMAIL, NAME, STREET, PHONE, FRIEND)
ORDERS = """id integer primary key, customer_id integer, name varchar(30) not null, email text, ship jsonb,
            amount numeric not null, _load_id bigint"""
OPTIONS = {
    "history": True,
    "children": {"lines": "lines"},
    "max_rejected": 9,
    "personal": ["name", "email", "ship.street", "ship.phones.number", "lines.gift_to"],
}


def order(number, amount=10, **changes):
    ship = {"street": STREET, "phones": [{"number": PHONE, "kind": "home"}], "weight": 1.5}
    lines = [{"sku": "a", "gift_to": FRIEND}]
    fields = {"id": number, "customer_id": 42, "name": NAME, "email": EMAIL, "ship": ship, "amount": amount}
    return fields | {"lines": lines} | changes


def other(number, amount=10, **changes):
    own = {"customer_id": 7, "name": "Bo", "email": f"chloe.{EMAIL[:2]}@example.com", "ship": {"street": "Far"}}
    return order(number, amount, **own | {"lines": [{"sku": "b", "gift_to": "Al"}]} | changes)


def send(db, s3, *orders, **options):
    s3.put(f"{len(s3.bucket.files(s3.prefix))}.jsonl", "".join(json.dumps(each) + "\n" for each in orders))
    return s3.load(db, **OPTIONS | options)


@pytest.fixture
def last_load(db, s3):
    """She is in rows, children, states, kept rows and rejects. One of her orders has her name and a new address."""
    db.create(ORDERS)
    db.run("create table lines (order_id bigint references t, sku text, gift_to text)")
    send(db, s3, order(1), order(2, email=f"Zoë <{EMAIL.upper()}>"), order(3), other(4), order(5, "many"))
    return send(db, s3, order(1, 11), order(3, email="new@example.com"), other(4, 12)).load_ids[0]


@pytest.mark.parametrize(
    "erase",
    [lambda db: db.erase_person(EMAIL), lambda db: db.erase_person(PHONE), lambda db: db.erase("customer_id", "42")],
    ids=["by her address", "by a path within JSON", "by a column that stays"],
)
def test_she_is_nowhere_in_a_dump_whatever_follows_and_her_sales_stay(db, s3, stack, last_load, erase):
    assert found_in_a_dump(stack, *HERS) == list(HERS)
    report = str(erase(db))
    assert "Blanked: 3 rows of public.t, 3 rows of public.lines, 5 states in public.t_history" in report
    assert ("Deleted" in report, "still stands" in report, found_in_a_dump(stack, *HERS)) == (False, False, [])
    assert db.rows("id, amount, email is null") == [(1, 11, True), (2, 10, True), (3, 10, True), (4, 12, False)]
    assert db.one("select ship from t where id = 1") == {
        "street": None,
        "phones": [{"number": None, "kind": "home"}],
        "weight": 1.5,
    }

    db.undo(last_load)
    assert db.rows("id, amount") == [(1, 10), (2, 10), (3, 10), (4, 10)]
    before = db.rows("id, name, email, ship, amount"), db.one("select count(*) from t_history")
    s3.load(db, reload=True, **OPTIONS)
    assert (db.rows("id, name, email, ship, amount"), db.one("select count(*) from t_history")) == before
    assert counts(send(db, s3, order(1, 15), order(6), order(7, "x"))) == {"inserted": 1, "updated": 1, "rejected": 1}
    assert (db.one("select sum(amount) from t"), found_in_a_dump(stack, *HERS)) == (55, [])
    db.run("truncate t, lines")
    s3.load(db, **OPTIONS)
    assert (db.one("select sum(amount) from t"), found_in_a_dump(stack, *HERS)) == (55, [])
    assert db.rows("gift_to", "lines where order_id = 4") == [("Al",)]


def test_a_preview_says_the_same_and_changes_nothing(db, stack, last_load):
    preview = db.erase_person(EMAIL, dry_run=True)
    assert found_in_a_dump(stack, *HERS) == list(HERS)
    assert db.erase_person(EMAIL) == preview


def test_a_row_that_passes_to_someone_else_loads_whole(db, s3, last_load):
    db.erase_person(EMAIL)
    send(db, s3, other(1))
    assert db.rows("name, ship", "t where id = 1") == [("Bo", {"street": "Far"})]


def test_someone_who_is_only_in_a_child_is_blanked_only_there(db, s3, stack, last_load):
    db.erase_person(FRIEND.lower())
    send(db, s3, order(8))
    assert found_in_a_dump(stack, FRIEND, NAME) == [NAME]
    assert db.one("select count(*) from lines where sku = 'a'") == 4


def test_the_ban_covers_a_table_that_is_declared_later_and_a_personal_key_is_deleted(db, s3, last_load):
    db.erase_person(EMAIL)
    db.run("create table members (email text primary key, points integer)")
    receipt = db.load(f"email,points\n{EMAIL},1\nbo@example.com,2\n", table="members", personal=["email"])
    assert counts(receipt) == {"inserted": 1, "superseded": 1}
    assert "Whole rows go, as their key" in str(db.erase_person("bo@example.com"))
    assert db.rows("email", "members") == []


def test_the_search_names_a_table_that_declares_nothing(db, last_load):
    db.run("create table notes (id integer primary key, body json)")
    db.load_records([{"id": 1, "body": {"text": f"Write to\n{EMAIL}."}}, {"id": 2, "body": f"x.{EMAIL}"}], "notes")
    report = db.erase_person(EMAIL)
    assert (report.still_stands, EMAIL in str(report)) == ({"public.notes.body": 1}, False)
    db.load_records([], "notes", personal=["body"])
    assert db.erase_person(EMAIL).still_stands == {}


def test_a_unique_column_gets_a_marker_for_each_row(db):
    db.create("id integer primary key, login text not null unique, born date not null, email text")
    db.load(
        f"id,login,born,email\n1,zr,1990-01-02,{EMAIL}\n2,zo,1990-01-02,{EMAIL}\n", personal=["login", "born", "email"]
    )
    db.erase_person(EMAIL)
    assert db.run("select distinct left(login, 6), born::text from t") == [("erased", "1970-01-01")]
    again = db.load(f"id,login,born,email\n2,zo,1990-01-02,{EMAIL}\n1,zr,1990-01-02,{EMAIL}\n")
    assert counts(again) == {"unchanged": 2}


def test_a_table_with_no_key_is_blanked_by_the_value(db):
    db.create("email text, name text, amount integer")
    db.load(f"email,name,amount\n{EMAIL},{NAME},1\nb,Bo,2\n", personal=["email", "name"])
    db.erase_person(EMAIL)
    db.load(f"email,name,amount\n{EMAIL},{NAME},3\n")
    assert db.run("select name, amount from t order by 2") == [(None, 1), ("Bo", 2), (None, 3)]


@pytest.mark.parametrize("personal", [["email"], []], ids=["blanked", "deleted"])
@pytest.mark.parametrize("others", [0, 1, 50])
def test_an_erasure_does_not_hide_a_resend_from_a_table_with_no_key(db, s3, personal, others):
    db.create("email text, amount integer")
    rows = f"email,amount\n{EMAIL},1\n" + "".join(f"bo{each}@example.com,{each}\n" for each in range(others))
    s3.put("first.csv", "email,amount\nal@example.com,7\n")
    s3.put("sales.csv", rows)
    s3.load(db, personal=personal)
    db.erase("email", EMAIL)
    erased = db.rows("amount, email")
    s3.put("sales again.csv", rows.replace(",", ";"))
    with pytest.raises(Refusal, match=r"has the same rows as .*sales\.csv"):
        s3.load(db, personal=personal)
    s3.load(db, personal=personal, on_repeat="skip")
    assert db.rows("amount, email") == erased


def test_an_undo_lifts_the_ban_so_that_a_reload_brings_her_back(db, s3):
    db.create("id integer primary key, email text")
    s3.put("1.csv", f"id,email\n1,{EMAIL}\n")
    s3.load(db, personal=["email"])
    db.erase_person(EMAIL)
    erasure = db.one("select load_id from bookshop_meta.erasures")
    assert "reload=True" in db.undo(erasure)
    s3.load(db, reload=True)
    assert db.rows() == [(1, EMAIL)]
    with pytest.raises(Refusal, match="undone already"):
        db.undo(erasure)


@pytest.mark.parametrize(
    ("personal", "value", "cause"),
    [
        (["mail"], EMAIL, "personal= names mail, which is no column"),
        (["email.domain"], EMAIL, "lies within no JSON column"),
        (["email"], "42", "only a short number"),
        (None, EMAIL, "No feed has said"),
        (["email"], EMAIL, "would break has_an_address"),
    ],
)
def test_a_refusal_names_its_cause_and_not_the_value(db, personal, value, cause):
    def load_and_erase():
        db.load(f"id,email\n1,{EMAIL}\n", personal=personal)
        db.erase_person(value)

    db.create("id integer primary key, email text constraint has_an_address check (email is not null)")
    with pytest.raises(Refusal, match=cause) as refused:
        load_and_erase()
    assert EMAIL not in str(refused.value)
