"""The table file is the truth."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.tables import table_files

FIRST = "id integer primary key, n integer not null check (n > 0), name varchar(3) default 'a', serial_id serial"


def load(db, columns=FIRST, after="", table_name="t", **record):
    table = parse_ddl("t.sql", f"create table if not exists {table_name} ({columns}); {after}")
    return db.load_records([{"id": 1, "n": 5} | record], table)


@pytest.mark.parametrize(
    ("old", "new", "record"),
    [
        ("n integer", "n bigint", {"n": 2**40}),
        ("n integer", "n numeric(14, 2)", {"n": "1.25"}),
        ("varchar(3)", "varchar(9)", {"name": "longer"}),
        ("n > 0", "n > -9", {"n": -1}),
        (" not null", "", {"n": None}),
        ("'a'", "'b'", {"id": 2}),
        ("serial_id serial", "serial_id serial, more date not null default '2026-01-01'", {"more": "2026-02-02"}),
    ],
)
def test_a_safe_edit_is_applied_once(db, old, new, record):
    load(db)
    receipts = [load(db, FIRST.replace(old, new), **record) for _ in range(2)]
    assert [any("Applied from t.sql" in note for note in each.notes) for each in receipts] == [True, False]
    assert receipts[0].accepted == 1


@pytest.mark.parametrize(
    ("edited", "statement"),
    [
        (
            FIRST.replace(" primary key", "") + ", primary key (id, n)",
            'drop constraint "t_pkey", add PRIMARY KEY (id, n)',
        ),
        (FIRST.replace("n integer", "n smallint"), 'alter column "n" type smallint'),
        (FIRST.replace(", serial_id serial", ""), 'drop column "serial_id"'),
        (FIRST.replace("id integer", "id text", 1), 'alter column "id" type text'),
        (FIRST.replace("n > 0", "n > 7"), "add CHECK ((n > 7))"),
    ],
)
def test_an_unsafe_edit_is_refused_with_its_statement(db, edited, statement):
    load(db)
    with pytest.raises(Refusal) as caught:
        load(db, edited, n=8)
    assert statement in caught.value.details[0]
    db.run(f"update t set n = 8; {caught.value.details[0]}")
    assert load(db, edited, n=8).accepted == 1


def test_a_rewrite_of_a_large_table_is_refused(db, monkeypatch):
    load(db)
    monkeypatch.setattr(table_files, "LARGEST_REWRITE", 0)
    load(db, FIRST.replace("varchar(3)", "text"))
    with pytest.raises(Refusal, match="would rewrite"):
        load(db, FIRST.replace("varchar(3)", "text").replace("n integer", "n bigint"))


def test_views_are_made_again_with_their_grants(db):
    load(db)
    db.run("create view v as select n from t; create view w as select * from v; grant select on w to public")
    load(db, FIRST.replace("n integer", "n bigint"))
    assert db.run("select n, pg_typeof(n)::text, has_table_privilege('public', 'w', 'select') from w") == [
        (5, "bigint", True)
    ]
    db.run("create materialized view m as select n from t")
    with pytest.raises(Refusal, match="m depends on"):
        load(db, FIRST.replace("n integer", "n numeric"))


def test_additions_by_hand_are_noted_and_alters_keep_working(db):
    alters = "alter table t add if not exists extra text; alter table t alter n type bigint;"
    load(db, after=alters)
    db.run("alter table t add mine text; create index my_index on t (n)")
    notes = load(db, FIRST + ", late int", alters + "create index if not exists by_late on t (late)").notes
    assert "public.t has mine, my_index, which t.sql does not" in notes


def test_a_change_gives_way_to_a_reader_and_holds_up_no_other_table(db, monkeypatch):
    load(db)
    monkeypatch.setattr(table_files, "LOCK_SECONDS", 1)
    with db.connect() as reader, ThreadPoolExecutor() as pool:
        reader.execute("select from t")
        changing = pool.submit(load, db, FIRST + ", more text")
        time.sleep(0.2)
        assert load(db, table_name="other").inserted == 1
        with pytest.raises(Outage, match="a reader has held"):
            changing.result(timeout=20)
        assert db.rows("n") == [(5,)]
