"""A dry run tries an edited table on a copy, and must end as the real load then does."""

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl

STORES = """create table "Shop (old)" ("the store" text primary key); insert into "Shop (old)" values ('a'), ('b')"""
KEY = ' references "Shop (old)"'
PLAIN = "id integer primary key, boss integer references t, store text"


def load(db, columns, rows, more="", **options):
    table = parse_ddl("t.sql", f"create table if not exists t ({columns}); {more}")
    return db.load(f"id,boss,store\n{rows}\n", table=table, **options)


def outcome(db, *arguments, **options):
    try:
        return load(db, *arguments, **options).accepted
    except Refusal as refusal:
        return "foreign key" in str(refusal).lower() and "refused"


@pytest.mark.parametrize(
    ("before", "after", "rows", "expected"),
    [
        (PLAIN + KEY, f"{PLAIN}{KEY}, more text", "3,,nowhere", "refused"),
        (PLAIN + KEY, f"{PLAIN}{KEY}, more text", "3,4,b\n4,1,a", 2),
        (PLAIN + KEY, f"{PLAIN}{KEY}, more text", "3,9,a", "refused"),
        (PLAIN + KEY, PLAIN, "3,,nowhere", 1),
        (PLAIN, PLAIN + KEY, "3,,nowhere", "refused"),
        (PLAIN, PLAIN + KEY, "3,,a", 1),
        (PLAIN, f"{PLAIN} references empty", "3,,", "refused"),
    ],
)
def test_foreign_keys_hold_as_the_edit_leaves_them(db, before, after, rows, expected):
    db.run(f"{STORES}; create table empty (store text primary key)")
    load(db, before, "1,,a\n2,1,b")
    assert [outcome(db, after, rows, dry_run=dry_run) for dry_run in (True, False)] == [expected, expected]


def test_a_snapshot_cannot_delete_a_row_to_which_another_table_refers(db):
    load(db, PLAIN, "1,,a\n2,,b", snapshot=True)
    db.run("create table sales (id integer references t); insert into sales values (2), (2)")
    options = {"snapshot": True, "max_deleted": 1}
    outcomes = [outcome(db, f"{PLAIN}, more text", "1,,a", dry_run=dry_run, **options) for dry_run in (True, False)]
    assert outcomes == ["refused", "refused"]


def test_dropping_a_key_waits_for_no_reader_of_either_table(db):
    db.run(STORES)
    load(db, PLAIN + KEY, "1,,a")
    with db.connect() as reader:
        # If the dry run waited for this reader, the timeout would end it, and its commit would fail.
        reader.execute("""set local idle_in_transaction_session_timeout = '20s'; select from t, "Shop (old)" """)
        assert load(db, PLAIN, "2,,nowhere", dry_run=True).inserted == 1


def test_the_statement_for_a_changed_key_can_be_run_on_the_real_table(db):
    load(db, "id integer constraint own_name primary key, boss integer, store text", "1,,a")
    edited = "id integer, boss integer, store text, primary key (id, store)"
    with pytest.raises(Refusal) as refused:
        load(db, edited, "1,,b", dry_run=True)
    [statement] = refused.value.details
    assert '"own_name"' in statement
    db.run(statement)
    assert load(db, edited, "1,,b").inserted == 1
