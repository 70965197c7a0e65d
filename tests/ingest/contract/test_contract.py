"""The table is the contract."""

from datetime import UTC, datetime

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres import shapes
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.database import counts

KEYED = "id integer primary key, name text"
VERSIONED = f"{KEYED}, updated_at date"


@pytest.fixture(params=["empty", "filled"])
def into(request, db):
    """Makes `t`. An empty table is copied into directly, and a filled one through the stage."""

    def create(columns, first_row="(id) values (0)", before=""):
        db.create(columns, before)
        if request.param == "filled":
            db.run(f"insert into t {first_row}")

    return create


def test_rows_merge_on_the_primary_key(db):
    db.create(KEYED)
    db.load("id,name\n1,a\n2,b\n")
    assert counts(db.load("id,name\n1,a\n2,B\n3,c\n")) == {"inserted": 1, "updated": 1, "unchanged": 1}
    assert db.rows() == [(1, "a"), (2, "B"), (3, "c")]


def test_the_same_input_rewrites_no_row(db):
    db.create("id integer primary key, doc json, spot point, price numeric(5, 2), _extra jsonb, _load_id bigint")
    content = 'id,doc,spot,price,other\n1,{},"(1,2)",1.5,x\n2,,,,\n'
    db.load(content)
    before = db.rows("id, xmin::text, _load_id")
    assert counts(db.load(content)) == {"unchanged": 2}
    assert db.rows("id, xmin::text, _load_id") == before


@pytest.mark.parametrize("key", ["", ", id serial primary key", ", id bigint generated always as identity primary key"])
def test_without_a_supplied_key_files_append_and_records_are_refused(db, key):
    db.create(f"name text{key}")
    db.load("name\na\na\n")
    db.load("name\nb\n")
    assert db.rows("name") == [("a",), ("a",), ("b",)]
    with pytest.raises(Refusal, match="no primary key"):
        db.load_records([{"name": "c"}])


def test_a_constant_default_can_be_part_of_the_key(db):
    db.create("partner text default 'acme', id integer, name text, primary key (partner, id)")
    db.load("id,name\n1,a\n")
    assert counts(db.load("id,name\n1,b\n")) == {"updated": 1}
    assert db.rows() == [("acme", 1, "b")]


def test_the_highest_version_wins(db):
    db.create(VERSIONED)
    first = db.load("id,name,updated_at\n1,new,2026-01-02\n1,old,2026-01-01\n2,a,2026-01-01\n")
    assert counts(first) == {"inserted": 2, "superseded": 1}
    second = db.load("id,name,updated_at\n1,old,2026-01-01\n2,later load,2026-01-01\n")
    assert counts(second) == {"updated": 1, "superseded": 1}
    assert db.rows("id, name") == [(1, "new"), (2, "later load")]


def test_another_column_can_be_the_version_or_none(db):
    db.create(f"{KEYED}, revision integer, updated_at timestamptz default now()")
    db.load_records([{"id": 1, "name": "new", "revision": 2}], version_column="revision")
    assert counts(db.load_records([{"id": 1, "name": "old", "revision": 1}], version_column="revision")) == {
        "superseded": 1
    }
    assert counts(db.load_records([{"id": 1, "name": "any"}], version_column=False)) == {"updated": 1}
    assert "version_column='nope'" in db.refusal("id\n1\n", version_column="nope").headline


def test_a_record_with_no_version_is_a_reject(db):
    db.create(VERSIONED)
    assert counts(db.load_records([{"id": 1}, {"id": 2, "updated_at": "2026-01-01"}], max_rejected=1)) == {
        "inserted": 1,
        "rejected": 1,
    }


def test_a_repeated_key_in_a_file_is_superseded_or_rejected(db, into):
    into(KEYED)
    receipt = db.load("id,name\n1,a\n2,b\n1,a\n02, other\n", max_rejected=1)
    assert counts(receipt) == {"inserted": 2, "superseded": 1, "rejected": 1}
    assert db.rejects() == [(5, "id", "02", "repeats the key of an earlier row, with other values (row 3)")]
    assert db.one("select name from t where id = 2") == "b"


@pytest.mark.parametrize(
    ("kind", "keys"), [("numeric", ("1.0", "1.00")), ("char(3)", ("a", "a ")), ("inet", ("::1", "0::1"))]
)
def test_keys_that_are_equal_but_spelt_apart_are_one_key(db, kind, keys):
    db.create(f"id {kind} primary key, name text")
    receipt = db.load_records([{"id": key, "name": name} for key, name in zip(keys, ("first", "later"), strict=True)])
    assert counts(receipt) == {"inserted": 1, "superseded": 1}
    assert db.rows("name") == [("later",)]


def test_a_row_that_breaks_a_rule_of_the_table_is_a_reject(db, into):
    into(
        "id integer primary key, name varchar(3) not null default 'x', low integer, high integer, mood mood, "
        "rank positive, gap integer generated always as (high - low) stored check (gap < 100), check (low <= high)",
        before="create type mood as enum ('glad', 'sad'); create domain positive as integer check (value > 0)",
    )
    lines = [
        "1,ok,1,2,glad,1",
        "2,,1,2,,",
        "3,long,1,2,,",
        "4,ok,3.0,2,,",
        "5,ok,1,2,cross,",
        "6,ok,1,2,,0",
        "7,ok,1,500,,",
    ]
    receipt = db.load("\n".join(["id,name,low,high,mood,rank", *lines]), max_rejected=6)
    assert counts(receipt) == {"inserted": 1, "rejected": 6}
    assert db.rejects() == [
        (3, "name", "", "is empty, but the column is required"),
        (4, "name", "long", "is longer than 3 characters"),
        (5, "low, high", "3.0, 2", "fails the check (low <= high)"),
        (6, "mood", "cross", "is not one of glad, sad"),
        (7, "rank", "0", "fails the check (VALUE > 0)"),
        (8, "gap", "", "fails the check (gap < 100)"),
    ]


def test_a_refusal_counts_the_rejects_that_only_postgresql_finds_too(db, into):
    into("id integer primary key, n integer check (n > 0)")
    assert "3 of 4 rows" in db.refusal("id,n\n1,x\n2,0\n3,1\n3,2\n").headline


def test_a_check_sees_the_columns_that_a_file_leaves_as_they_are(db):
    db.create("id integer primary key, low integer, high integer default 10, check (low <= high)")
    db.load("id,low,high\n1,1,100\n2,1,2\n")
    assert counts(db.load("id,low\n1,50\n2,5\n3,50\n", max_rejected=2)) == {"updated": 1, "rejected": 2}


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [("integer references t", "9", "foreign key"), ("text unique", "same", "unique"), ("inet", "secret", "inet")],
)
def test_what_only_postgresql_can_judge_is_a_refusal(db, into, column, value, reason):
    into(f"id integer primary key, v {column}")
    refusal = db.refusal(f"id,v\n1,{value}\n2,{value}\n", max_rejected=9)
    assert reason in str(refusal)
    assert value not in refusal.headline


def test_a_row_may_refer_to_one_in_a_later_batch(db):
    db.create("id integer primary key, parent integer references t")
    assert db.load("id,parent\n" + "".join(f"{n},60000\n" for n in range(60_001)), batch_rows=100).inserted == 60_001


def test_a_missing_required_column_is_refused_until_it_is_mapped(db):
    db.create("id integer primary key, quantity integer not null")
    refusal = db.refusal("id,Qty\n1,2\n")
    assert "lacks quantity" in refusal.headline
    assert '"id", "Qty"' in str(refusal)
    db.load("id,QTY,quantity\n1,2,x\n", columns={"Qty": "quantity", "quantity": None})
    assert db.rows() == [(1, 2)]
    assert "which public.t lacks" in db.refusal("id\n1\n", columns={"Qty": "amount"}).headline


@pytest.mark.parametrize("content", ["id\n1\n2\n", '{"id": 1}\n{"id": 2}\n'])
def test_an_optional_column_that_a_file_lacks_is_left_alone(db, content):
    db.create("id integer primary key, colour text default 'red'")
    db.load("id,colour\n1,blue\n")
    assert "The source lacks colour" in db.load(content).notes
    assert db.rows() == [(1, "blue"), (2, "red")]


@pytest.mark.parametrize("header", ["Quantty", "Qty", "Quantity (boxes)", "qauntity"])
def test_an_unknown_header_like_a_missing_column_is_refused(db, header):
    db.create("id integer primary key, quantity integer")
    assert f'"{header}": "quantity"' in str(db.refusal(f"id,{header}\n1,2\n"))
    assert db.load(f"id,{header}\n1,2\n", columns={header: None}).inserted == 1


def test_records_are_whole(db):
    db.create(f"{KEYED}, size integer not null default 3, seen timestamptz not null default now()")
    db.load_records([{"id": 1, "name": "a", "size": 9}, {"id": 2, "seen": "2026-01-01"}])
    [(seen,)] = db.run("select seen from t where id = 1")
    assert counts(db.load_records([{"id": 1}, {"id": 2}])) == {"updated": 1, "unchanged": 1}
    assert db.rows() == [(1, None, 3, seen), (2, None, 3, datetime(2026, 1, 1, tzinfo=UTC))]


def test_a_null_is_not_a_missing_field_whatever_the_default(db):
    db.create(
        "id integer primary key, ends date default 'infinity', seen timestamptz default now(), "
        "token text default gen_random_uuid() check (token <> ''), n integer generated by default as identity"
    )
    db.load_records([{"id": 1}, {"id": 2, "ends": None, "seen": "2026-01-01", "token": "t", "n": 9}])
    db.load_records([{"id": 2, "seen": None}])
    assert db.rows("id, ends::text, seen is null, length(token), n") == [
        (1, "infinity", False, 36, 1),
        (2, None, True, 1, 9),
    ]


def test_a_version_that_comes_late_in_json_lines_still_counts(db):
    db.create(VERSIONED)
    db.load("id,name,updated_at\n0,new,2026-01-01\n")
    lines = '{"id": 1}\n' * 50 + '{"id": 0, "name": "old", "updated_at": "2020-01-01"}'
    assert counts(db.load(lines, batch_rows=1, max_rejected=50)) == {"superseded": 1, "rejected": 50}


def test_names_that_differ_by_a_symbol_stay_apart(db):
    db.create("id integer primary key, discount integer, share integer")
    db.load("ID,Discount,Discount %\n1,5,50\n", columns={"Discount %": None})
    db.load("ID,DISCOUNT %,Discount\n2,50,5\n", columns={"Discount %": "share"})
    db.load("ID,Discount\n3,5\n", columns={"Discount %": "share"})
    assert db.rows() == [(1, 5, None), (2, 5, 50), (3, 5, None)]


def test_records_with_fields_of_their_own_load_in_small_batches(db):
    db.create("id integer primary key, _extra jsonb")
    db.load_records([{"id": n, f"field{n}": n} for n in range(1_500)])
    assert db.rows() == [(n, {f"field{n}": n}) for n in range(1_500)]


def test_unknown_fields_go_to_extra_or_are_noted(db):
    db.create("id integer primary key, _extra jsonb")
    db.load_records([{"id": 1, 'a"b': "x\\\n\t\x01", "n": 1, "deep": {"k": [True]}}, {"id": 2}])
    assert db.rows() == [(1, {'a"b': "x\\\n\t\x01", "n": 1, "deep": {"k": [True]}}), (2, None)]
    db.create("id integer primary key")
    assert db.load("id,colour\n1,red\n").notes == ('Left out, as the table has no such column: "colour"',)


def test_each_written_row_names_its_load(db):
    db.create(f"{KEYED}, _load_id bigint")
    [first], [second] = db.load("id,name\n1,a\n2,b\n").load_ids, db.load("id,name\n1,a\n2,c\n3,d\n").load_ids
    assert db.rows("id, _load_id") == [(1, first), (2, second), (3, second)]
    db.create("id integer, _load_id text")
    assert "make it a bigint" in db.refusal("id\n1\n").headline


@pytest.mark.parametrize("table", ["Order Lines", '"Order Lines"', "select", 'a"; drop table t; --', "100%s"])
def test_any_name_is_a_quoted_identifier(db, table):
    quoted = '"' + (table[1:-1] if table[0] == '"' else table).replace('"', '""') + '"'
    db.create(KEYED, f'create table {quoted} ("select" integer primary key, "a""; %s" text check ("a""; %s" <> \'%\'))')
    db.load('select,"a""; %s"\n1,x\n', table=table)
    assert counts(db.load('select,"a""; %s"\n1,y\n1,y\n', table=f"public.{table}")) == {"updated": 1, "superseded": 1}
    assert db.rows(table=quoted) == [(1, "y")]


def test_a_missing_table_or_a_view_is_refused(db):
    db.create(KEYED)
    db.run("create view v as select * from t")
    assert "raw.nope does not exist" in db.refusal("id\n1\n", table="raw.nope").headline
    assert "not a table" in db.refusal("id\n1\n", table="v").headline


def test_a_partitioned_table_merges(db):
    db.create(KEYED)
    db.run("create table p (id integer primary key, name text) partition by hash (id)")
    for part in (0, 1):
        db.run(f"create table p{part} partition of p for values with (modulus 2, remainder {part})")
    db.load("id,name\n1,a\n2,b\n3,c\n", table="p")
    assert counts(db.load("id,name\n1,a\n2,B\n3,C\n", table="p")) == {"updated": 2, "unchanged": 1}


DDL = "create schema if not exists raw;\ncreate table if not exists raw.books (id integer primary key{})"


def test_a_ddl_file_runs_only_when_it_changed_or_its_table_is_missing(db):
    logged = parse_ddl("books.sql", DDL.format("") + "; insert into t values (1)")
    db.create("runs integer")
    for content in ("id\n1\n", "id\n2\n"):
        db.load(content, table=logged)
    assert db.rows() == [(1,)]
    db.run("drop table raw.books")
    db.load("id\n3\n", table=logged)
    assert db.rows() == [(1,), (1,)]


def test_a_column_added_to_the_ddl_file_is_added_to_the_table(db):
    db.create(KEYED)
    db.load("id\n1\n", table=parse_ddl("books.sql", DDL.format("")))
    edited = DDL.format(", -- new\n price numeric(10, 2) not null default 0")
    assert db.load("id,price\n1,2\n", table=parse_ddl("books.sql", edited)).updated == 1


def columns_in(db, parsed):
    db.create(KEYED)
    with db.connect(autocommit=True) as connection:
        return list(shapes.of_file(connection, parsed).columns)


@pytest.mark.parametrize(
    ("sql", "table", "columns"),
    [
        ('CREATE  TABLE IF NOT EXISTS Raw."Order Lines"("A b" int, PRIMARY KEY ("A b"))', 'raw."Order Lines"', ["A b"]),
        ("""create table if not exists"raw" . t (a text default ' partition of ')""", '"raw".t', ["a"]),
        ("-- create table x (y int);\ncreate table t (a text default 'x, y);', /* b int, */ c int[])", "t", ["a", "c"]),
        (
            "do $$ begin perform 1; end $$; create unlogged table t (date date, constraint k check (true))",
            "t",
            ["date"],
        ),
        (
            "create table t (\r\n  end_date date,\r\n  order_by text,\r\n  Größe int\r\n);",
            "t",
            ["end_date", "order_by", "größe"],
        ),
    ],
)
def test_a_ddl_file_names_its_table_and_columns(db, sql, table, columns):
    parsed = parse_ddl("t.sql", sql)
    assert (parsed.table, columns_in(db, parsed)) == (table, columns)


@pytest.mark.parametrize(
    "default",
    [
        r"'\'",
        r"E'\', x int'",
        r"E'\\'",
        "'it''s, /* x'",
        "$a$ $$, x '$a$",
        "'' /* a /* , x int */ , y int ' */",
        "'' -- it's, x int\r",
        "(1 # 2)::text",
    ],
)
def test_a_ddl_file_is_read_as_postgresql_reads_it(db, default):
    parsed = parse_ddl("t.sql", f"create table t (a text default {default}, b$1 text default 'b', c text)")
    db.run(parsed.sql)
    in_catalogue = db.run("select attname from pg_attribute where attrelid = 't'::regclass and attnum > 0 order by 1")
    assert [(name,) for name in columns_in(db, parsed)] == in_catalogue


def test_a_partition_is_not_a_second_table_and_only_ascii_is_folded(db):
    parsed = parse_ddl(
        "t.sql", "create table t (Übersicht int) partition by list (Übersicht); create table p partition of t"
    )
    assert (parsed.table, columns_in(db, parsed)) == ("t", ["Übersicht"])


@pytest.mark.parametrize("sql", ["select 1", "create table a (x int); create table b (x int)"])
def test_a_ddl_file_has_exactly_one_table(sql):
    with pytest.raises(Refusal, match="exactly one"):
        parse_ddl("t.sql", sql)
