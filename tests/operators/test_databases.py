"""Feeds from real PostgreSQL and MariaDB, and from SQLite for the drivers that have no reader of their own."""

import ast
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowException, AirflowFailException

import bookshop
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.drafting.database import describe_selection
from bookshop_ingest.postgres.ddl import parse_ddl
from bookshop_ingest.sources.databases.others import OtherDatabase
from bookshop_ingest.sources.databases.selection import Selection
from bookshop_local.standin.web import serving
from tests.faults.proxy import Proxy
from tests.support.context import run, task_context
from tests.support.manual import NAMED, NAMES
from tests.support.source_databases import once_waited_for

ITEMS = "id integer primary key, name varchar(20), updated_at timestamp null"
TABLE = "id integer primary key, name text, updated_at timestamptz, _load_id bigint"
WEEKLY = {"full_read_every": timedelta(days=7)}


@pytest.fixture
def sqlite(tmp_path, connections, monkeypatch):
    def connect():
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        connection.execute("attach ? as shop", [str(tmp_path / "shop.db")])
        return connection

    def run_there(statement):
        with closing(connect()) as connection, connection:
            connection.execute(statement)

    monkeypatch.setattr(
        "bookshop.operators.sql.source_database", lambda conn_id: OtherDatabase("sqlite:///shop", connect, "?")
    )
    return SimpleNamespace(run=run_there)


def with_items(request, db):
    source = request.getfixturevalue(request.param)
    db.create(TABLE)
    source.run(f"create table shop.items ({ITEMS})")
    source.run(f"insert into shop.items values {', '.join(f'({n}, {str(n)!r}, {day(n)!r})' for n in range(1, 10))}")
    return source


@pytest.fixture(params=["postgresql", "mysql", "sqlite"])
def erp(request, db):
    return with_items(request, db)


@pytest.fixture(params=["postgresql", "mysql"])
def server(request, db):
    return with_items(request, db)


def day(number, time="12:00:00"):
    return f"2026-01-{number:02} {time}"


def load(**arguments):
    """Returns the receipt."""
    source = {} if "query" in arguments else {"source": "shop.items"}
    operator = bookshop.BookshopSqlToWarehouseOperator(
        **{"task_id": "t", "conn_id": "erp", "table": "t"} | source | arguments
    )
    run(operator, context := task_context())
    return SimpleNamespace(**context["ti"].xcoms["receipt"], operator=operator)


def test_between_full_reads_a_run_reads_only_what_has_changed(db, erp):
    assert load(**WEEKLY).inserted == 9
    erp.run(f"update shop.items set name = 'new', updated_at = {day(10)!r} where id = 1")
    receipt = load(**WEEKLY)
    assert (receipt.updated, receipt.watermark, receipt.source) == (1, "2026-01-10T12:00:00+00:00", "erp:shop.items")
    assert receipt.read <= 3
    assert db.rows("id, name")[0] == (1, "new")


def test_a_range_leaves_the_watermark_alone(db, erp):
    assert (load(since=day(3), until=day(5)).inserted, db.rows("id")) == (2, [(3,), (4,)])
    assert load().inserted == 7


def test_times_with_no_zone_are_filtered_in_the_feeds_own(db, postgresql):
    db.create(TABLE)
    postgresql.run(f"create table shop.items ({ITEMS}); insert into shop.items values (1, 'a', {day(1)!r})")
    load(timezone="America/Los_Angeles")
    postgresql.run(f"insert into shop.items values (2, 'b', {day(1, '12:30:00')!r})")
    assert load(timezone="America/Los_Angeles", **WEEKLY).notes == []
    assert db.rows("updated_at")[1] == (datetime(2026, 1, 1, 20, 30, tzinfo=UTC),)


def test_a_row_that_is_committed_late_comes_by_the_lookback_or_by_a_full_read(db, server):
    with closing(server.connect()) as slow:
        slow.cursor().execute(f"insert into shop.items values (20, '', {day(9, '11:30:00')!r}), (21, '', {day(2)!r})")
        assert load().inserted == 9
        slow.commit()
    assert (load(**WEEKLY).inserted, db.rows("id")[-1]) == (1, (20,))
    receipt = load(full_read_every=timedelta(microseconds=1))
    assert (receipt.inserted, receipt.notes) == (1, ["The routine reads had missed 1 rows"])


def test_a_snapshot_deletes_even_the_oldest_row_but_not_too_many(db, erp):
    options = {"snapshot": True, "full_read_every": timedelta(microseconds=1)}
    load(**options)
    erp.run("delete from shop.items where id = 1")
    assert load(**options).deleted == 1
    erp.run("delete from shop.items")
    with pytest.raises(AirflowFailException, match="would delete 8 of the 8 rows"):
        load(**options)


def test_a_flag_may_stand_for_a_deletion(db, erp):
    query = "select id, updated_at, name = 'gone' as gone from shop.items"
    load(query=query, deleted_path="gone")
    erp.run(f"update shop.items set name = 'gone', updated_at = {day(10)!r} where id = 1")
    assert load(query=query, deleted_path="gone").deleted == 1


def test_a_query_keeps_its_text_and_its_bad_rows_are_rejects(db, erp):
    db.run("alter table t add check (id <> 3)")
    query = "select id, '100%s' as label, updated_at as changed from shop.items where name not like '%9' -- The rest\n;"
    query += " -- The end"
    options = {"query": query, "columns": {"label": "name", "changed": "updated_at"}, "max_rejected": 1}
    receipt = load(**options)
    assert (receipt.inserted, receipt.rejected, db.rows("distinct name")) == (7, 1, [("100%s",)])
    db.run("alter table t drop constraint t_id_check")
    assert load(**options).inserted == 1


def test_a_version_that_is_a_number_makes_no_watermark(db, postgresql):
    db.create("id integer primary key, version integer")
    assert [load(query="select 1 as id, 7 as version", version_column="version").watermark for _ in "12"] == [None] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": 'items"`; drop table items'}, "check source= or query="),
        ({"query": "select nothing from shop.items"}, "check source= or query="),
        ({"query": "select id, id from shop.items"}, "two columns the name id|check source= or query="),
        ({"query": "select 1 as id", "source": "shop.items"}, "either source="),
        ({"query": "select 1 as id, name from shop.items"}, "repeats the key"),
    ],
)
def test_a_wrong_source_is_refused(db, server, arguments, cause):
    with pytest.raises(AirflowFailException, match=cause):
        load(**arguments)
    assert (db.rows(), server.run("select count(*) from shop.items")) == ([], [(9,)])


def test_a_wrong_password_is_refused_and_not_shown(server, connect):
    connect("erp", **server.fields | {"password": "not-this-one"})
    with pytest.raises(AirflowFailException, match="password") as refused:
        load()
    assert "not-this-one" not in str(refused.value)


def test_a_query_cannot_write(db, postgresql):
    db.create(TABLE)
    postgresql.run("create sequence shop.numbers")
    with pytest.raises(AirflowFailException, match="ReadOnly"):
        load(query="select nextval('shop.numbers') as id")


def test_a_lost_connection_is_an_outage_and_writes_nothing(db, server, connect):
    digits = [f"shop.items {name}" for name in "abcdef"]
    query = f"select concat(a.id, b.id, c.id, d.id, e.id, f.id) as id, a.updated_at from {', '.join(digits)}"
    with serving(proxy := Proxy(server.fields["port"])):
        connect("erp", **server.fields | {"port": proxy.port})
        proxy.arm(6_000_000, lambda: True)
        with pytest.raises(AirflowException, match="try again") as caught:
            load(query=query)
        assert not isinstance(caught.value, AirflowFailException)
        assert (db.rows(), db.rows("outcome", "bookshop_meta.loads")) == ([], [("failed",)])


def load_as_described(db, source, **options):
    text = describe_selection(bookshop.source_database("erp"), "erp", Selection(source), "t")
    db.create("id integer")
    db.run(f"drop table t; {text}")
    [entry] = ast.literal_eval(
        "{" + "".join(line[2:] for line in text.splitlines() if line.startswith("--     ")) + "}"
    ).values()
    return load(**entry | {"table": "t", "max_rejected": 1} | options), parse_ddl("t.sql", text).definition


POSTGRESQL_VALUES = {
    "numeric": "12345678901234567890.123456789012345678900",
    "numeric(6,3)": "1.250",
    "float8": "0.1234567890123456789",
    "float4": "16777216",
    "money": "1234.56",
    "bytea": r"\x005c22ff",
    "interval": "-1 year 2 months -3 days 04:05:06.000007",
    "jsonb": '{"a": [1.10, null, "x"]}',
    "json": "null",
    "text": '\ufeff ="a", \\N \r\n"',
    "varchar(5)": "",
    "text[]": '{a,NULL,"NULL","b,\\"c"," "}',
    "numeric[]": "{1.250,2}",
    "timestamptz[]": '{"2026-10-25 01:30:00+02"}',
    "bytea[]": r'{"\\x00ff"}',
    "timestamptz": "1890-10-25 01:30:00.000001+02",
    "timestamp": "2026-03-29 01:30:00.5",
    "date": "0001-01-01",
    "time": "23:59:59.999999",
    "timetz": "10:00:00+05:30",
    "bool": "f",
    "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "inet": "192.0.2.1/24",
    "daterange": "[2026-01-01,2026-02-01)",
}


def test_postgresqls_values_arrive_exactly_in_the_table_that_is_described(db, postgresql):
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(POSTGRESQL_VALUES))
    postgresql.run(
        f"""create type shop.mood as enum ('a b');
        create table shop."Odd.""s" ({columns}, "Id" int primary key, m shop.mood)"""
    )
    values = ", ".join(f"%s::text::{kind}" for kind in POSTGRESQL_VALUES)
    postgresql.run(f"""insert into shop."Odd.""s" values ({values}, 1, 'a b')""", list(POSTGRESQL_VALUES.values()))
    postgresql.run("""insert into shop."Odd.""s" ("Id") values (2)""")
    _, definition = load_as_described(db, 'shop."Odd.""s"')
    assert "m text, _load_id bigint, primary key (id)" in definition
    assert db.rejects() == []
    stored = ", ".join(f"c{n}::text" for n in range(len(POSTGRESQL_VALUES)))
    expected = db.run(f"select {values.replace(', ', '::text, ')}::text", list(POSTGRESQL_VALUES.values()))
    assert db.run(f"select {stored} from t order by id") == [*expected, (None,) * len(POSTGRESQL_VALUES)]


MYSQL_VALUES = {
    "bigint unsigned": ("18446744073709551615", Decimal(2**64 - 1)),
    "int(5) unsigned zerofill": ("42", 42),
    "decimal(40,20)": ("-1.00000000000000000001", Decimal("-1.00000000000000000001")),
    "float": ("16777216", 16777216.0),
    "float null": ("0.1", 0.1),
    "double": ("0.1234567890123456789e0", 0.1234567890123456789),
    "bit(9)": ("b'100000001'", 257),
    "varbinary(4)": ("x'005c22ff'", b'\0\\"\xff'),
    "blob": ("''", b""),
    "text": ("' \"a\", \\n😀'", ' "a", \n😀'),
    "varchar(5) character set latin1": ("'é'", "é"),
    "varchar(5) collate utf8mb4_bin": ("''", ""),
    "enum('a', 'b')": ("'b'", "b"),
    "time(6)": ("'-838:59:58.000001'", -timedelta(hours=838, minutes=59, seconds=58, microseconds=1)),
    "datetime(6)": ("'2026-03-29 01:30:00.5'", datetime(2026, 3, 29, 1, 30, 0, 500_000)),
    "timestamp null": ("'2026-03-29 01:30:00'", datetime(2026, 3, 29, 1, 30, tzinfo=UTC)),
    "year": ("2026", 2026),
}


def test_mariadbs_values_arrive_exactly_and_a_zero_date_is_a_reject(db, mysql):
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(MYSQL_VALUES))
    mysql.run(
        f"create table `odd``s` ({columns}, id int primary key, sold_on date)",
        f"insert into `odd``s` values ({', '.join(written for written, _ in MYSQL_VALUES.values())}, 1, null)",
        "insert into `odd``s` (id, sold_on) values (2, null), (3, '0000-00-00')",
    )
    load_as_described(db, "odd`s", null_values=[])
    assert db.rejects() == [
        (3, "sold_on", "0000-00-00", "is a zero date, which MySQL allows for none; list it in null_values=")
    ]
    assert [row[:-3] for row in db.run("select * from t order by id")] == [
        tuple(value for _, value in MYSQL_VALUES.values()),
        (None,) * len(MYSQL_VALUES),
    ]
    assert load(source="odd`s", null_values=["0000-00-00"]).inserted == 1


def test_mariadbs_json_goes_into_jsonb(db, mysql):
    db.create("id integer primary key, doc jsonb")
    load(query="select 1 as id, json_object('a', 1.10) as doc")
    assert db.rows("doc::text") == [('{"a": 1.10}',)]


def test_openlineage_names_the_source_as_other_operators_do(server):
    [source] = load().operator.get_openlineage_facets_on_complete(None).inputs
    kind = server.fields["conn_type"]
    name = "source.shop.items" if kind == "postgres" else "shop.items"
    assert (source.namespace, source.name) == (f"{kind}://127.0.0.1:{server.fields['port']}", name)


def test_the_manuals_entry_loads_the_stand_in(db, connections):
    db.run(describe_selection(bookshop.source_database("erp"), "erp", Selection("shop.stores"), None))
    entry = eval(NAMED["database entry"], dict(NAMES))
    assert load(**entry | {"source": "shop.stores", "table": "raw.stores"}).inserted == 4


def test_a_connection_that_is_no_database_is_refused(connections):
    with pytest.raises(Refusal, match="no SQL database"):
        bookshop.source_database("bookshop_api_default")


def test_a_databases_values_are_not_watched(db, postgresql):
    db.create("id integer primary key, price numeric")
    postgresql.run("create table shop.prices as select n as id, n + 0.99 as price from generate_series(1, 20) as n")
    for _ in range(2):
        postgresql.run("update shop.prices set price = price * 100")
        run(bookshop.BookshopSqlToWarehouseOperator(task_id="load", conn_id="erp", source="shop.prices", table="t"))
    assert db.one("select min(price) from t") == 19_900


def test_a_column_that_is_added_on_both_sides_is_filled_at_once(db, erp):
    load(**WEEKLY)
    erp.run("alter table shop.items add colour varchar(5) default 'red'")
    db.run("alter table t add colour text")
    assert (load(**WEEKLY).updated, db.rows("distinct colour")) == (9, [("red",)])
    assert load(**WEEKLY).read <= 2


def test_an_edited_mapping_or_query_is_read_whole_even_when_it_is_put_back(db, erp):
    first, second = (f"select id, updated_at, {name} as name from shop.items" for name in ("name", "'x'"))
    reads = [load(query=each, **WEEKLY).read for each in (first, second, first)]
    assert (reads, db.rows("name")[0]) == ([9, 9, 9], ("1",))
    assert load(query=first, columns={"name": None}, **WEEKLY).read == 9


@pytest.mark.parametrize("options", [{}, WEEKLY])
def test_a_row_with_no_version_loads(db, erp, options):
    load(**options)
    erp.run("insert into shop.items values (10, 'new', null)")
    assert load(**options).inserted == 1
    erp.run("update shop.items set name = 'newer' where id = 10")
    assert (load(**options).updated, db.rows("id, name")[-1]) == (1, (10, "newer"))


def test_a_restored_source_wins_over_its_own_versions_but_not_over_another_feeds(db, erp):
    load()
    db.load_records([{"id": 2, "name": "theirs", "updated_at": day(20)}])
    erp.run(f"update shop.items set name = 'restored', updated_at = {day(1, '00:00:00')!r}")
    assert load().watermark == "2026-01-01T00:00:00+00:00"
    assert db.rows("id, name")[:3] == [(1, "restored"), (2, "theirs"), (3, "restored")]


def test_a_read_by_watermark_that_finds_the_source_restored_reads_it_whole(db, server):
    load(snapshot=True, **WEEKLY)
    server.run("delete from shop.items where id = 9")
    server.run("update shop.items set name = 'restored' where id = 1")
    receipt = load(snapshot=True, **WEEKLY)
    assert (receipt.deleted, receipt.updated) == (1, 1)


def test_rows_that_row_security_hides_are_refused(db, postgresql):
    db.create(TABLE)
    postgresql.run(f"""
        create table shop.items ({ITEMS}); insert into shop.items (id) values (1), (2);
        alter table shop.items enable row level security, force row level security;
        create policy own on shop.items using (id = 1); create view shop.seen as table shop.items
    """)
    for selection in ({}, {"source": "shop.seen"}, {"query": "table shop.items"}):
        with pytest.raises(AirflowFailException, match=r"Row security may hide rows.*BYPASSRLS"):
            load(**selection)
    postgresql.run("alter policy own on shop.items using (true)")
    assert load().inserted == 2


@pytest.mark.parametrize("path", ["active != `true`", "active == `false`", "!active"])
def test_deleted_path_takes_a_boolean_for_one(db, erp, path):
    erp.run("alter table shop.items add active boolean default true")
    load(deleted_path=path)
    erp.run("update shop.items set active = false where id = 1")
    assert (load(deleted_path=path).deleted, db.one("select count(*) from t")) == (1, 8)


def test_deleted_path_is_refused_if_it_compares_values_of_two_kinds(db, erp):
    load()
    with pytest.raises(AirflowFailException, match="takes name for true or false"):
        load(deleted_path="name != `true`")
    assert load(deleted_path="id == '2' || name == `3`").deleted == 2


def test_a_path_leads_into_a_column_of_json(db, server):
    kind = "jsonb" if server.fields["conn_type"] == "postgres" else "json"
    server.run(f"alter table shop.items add address {kind}")
    server.run("""update shop.items set address = '{"city": "Leeds", "gone": false}' where id < 3""")
    options = {"columns": {"address.city": "name", "name": None}, "deleted_path": "address.gone"}
    load(**options)
    server.run("""update shop.items set address = '{"gone": true}' where id = 2""")
    assert (load(**options).deleted, db.rows("id, name")[:2]) == (1, [(1, "Leeds"), (3, None)])


@pytest.mark.parametrize("selection", [{}, {"query": "select * from shop.items"}])
def test_a_read_that_waits_for_a_refill_gets_the_committed_rows(db, postgresql, selection):
    db.create(TABLE)
    postgresql.run(f"create table shop.items ({ITEMS})")
    with once_waited_for(postgresql, "truncate shop.items; insert into shop.items (id) values (1), (2)"):
        assert load(**selection).inserted == 2


def test_a_view_gives_the_day_that_the_servers_users_see_and_its_timeouts_are_lifted(db, postgresql):
    db.create("id integer primary key, day date, at timestamptz")
    postgresql.run("""
        create view shop.items as select 1 as id, at::date as day, at
        from (select '2026-01-01 23:00Z'::timestamptz as at, pg_sleep(0.2)) as one;
        alter database source set statement_timeout = 100
    """)
    try:
        load()
    finally:
        postgresql.run("alter database source reset statement_timeout")
    assert db.rows("day::text, at") == [("2026-01-02", datetime(2026, 1, 1, 23, tzinfo=UTC))]


def test_mariadbs_bytes_go_into_text_and_uuid(db, mysql):
    db.create("id uuid primary key, name text")
    mysql.run(
        "create table items (id binary(16) primary key, name varbinary(9))",
        "insert into items values (x'a0eebc999c0b4ef8bb6d6bb9bd380a11', 'Mañana')",
    )
    load()
    assert db.rows("id::text, name") == [("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "Mañana")]
    mysql.run("update items set name = x'ff'")
    with pytest.raises(AirflowFailException, match="not UTF-8 text; make its column a bytea"):
        load()


@pytest.mark.parametrize(
    ("times", "version"),
    [
        (["password_changed_at", "modified_at"], "modified_at"),
        (["last_update"], "last_update"),
        (["password_changed_at"], None),
        (["changed_on", "modified_at"], None),
    ],
)
def test_describe_names_the_true_version_or_none(postgresql, times, version):
    postgresql.run(f"create table shop.items ({', '.join(f'{name} timestamp' for name in times)})")
    text = describe_selection(bookshop.source_database("erp"), "erp", Selection("shop.items"), None)
    assert re.findall(r'"version_column": "(.*)"', text) == ([version] if version else [])


def test_the_described_table_takes_a_source_with_no_key_and_with_infinity(db, postgresql):
    postgresql.run("""
        create table shop.items (name text, ends date, at timestamptz, price numeric, weight float8);
        insert into shop.items values ('a', 'infinity', '-infinity', 'NaN', 'NaN'), ('b', null, null, 1, 1e20);
        insert into shop.items table shop.items
    """)
    assert load_as_described(db, "shop.items")[0].inserted == 4
    postgresql.run("update shop.items set name = 'c' where ctid = '(0,1)'")
    receipt = load(snapshot=True)
    assert (receipt.inserted, receipt.deleted, receipt.unchanged) == (1, 1, 3)
    query = "select name, ends::text, at::text, price::text, weight::text from {} order by 1"
    assert db.run(query.format("t")) == postgresql.run(query.format("shop.items"))
    with pytest.raises(AirflowFailException, match="no primary key"):
        load(snapshot=True, **WEEKLY)


def test_the_described_table_takes_a_zero_timestamp_and_an_invisible_column(db, mysql):
    mysql.run(
        """create table items (
            my_row_id bigint auto_increment invisible primary key, at timestamp not null default 0, seen datetime(3)
        )""",
        "insert into items (at, seen) values (0, 0)",
    )
    load_as_described(db, "items", max_rejected=0)
    assert db.rows("my_row_id, at, seen") == [(1, None, None)]


@pytest.mark.parametrize("options", [{"snapshot": True}, WEEKLY])
def test_an_erased_person_stays_blanked(db, erp, options):
    erp.run("update shop.items set name = 'zoe@example.com' where id = 9")
    load(personal=["name"], **options)
    db.erase_person("zoe@example.com")
    erp.run(f"update shop.items set updated_at = {day(20, '00:00:00')!r} where id = 9")
    assert load(personal=["name"], **options).updated == 1
    assert db.rows("id, name")[-2:] == [(8, "8"), (9, None)]


@pytest.mark.parametrize(("delete_others", "last"), [(False, 20), (True, 9)])
def test_whether_another_feeds_rows_go_is_asked_once(db, erp, delete_others, last):
    load(snapshot=True)
    db.load_records([{"id": 20, "name": "theirs", "updated_at": day(2)}])
    erp.run("delete from shop.items where id = 1")
    with pytest.raises(AirflowFailException, match='"delete_others": False'):
        load(snapshot=True)
    load(snapshot=True, delete_others=delete_others)
    assert db.run("select min(id), max(id) from t") == [(2, last)]
