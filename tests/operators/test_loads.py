"""The load operators, the checks and the hooks."""

from datetime import date
from decimal import Decimal

import pytest
from airflow.sdk import DAG, Asset
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from bookshop import (
    BookshopApiHook,
    BookshopApiToWarehouseOperator,
    BookshopFilesToWarehouseOperator,
    BookshopStorageHook,
    BookshopWarehouseHook,
    CountRowsOperator,
    HasRowsOperator,
)
from bookshop_local.ports import free_port
from tests.support.context import run, task_context
from tests.support.shop import ITEMS, item


def load_items(**arguments):
    return BookshopApiToWarehouseOperator(**{"task_id": "load", "endpoint": "items", "table": "t"} | arguments)


def test_a_load_returns_the_rows_accepted_and_hands_on_its_receipt(db, api):
    db.create(ITEMS)
    api.stock([item(1), item(2, "bad"), item(30)])
    context, asset = task_context(params={"day": "2026-01-02"}), Asset("items")
    assert run(load_items(until="{{ params.day }}", max_rejected=1, outlets=[asset]), context) == 1
    receipt = context["ti"].xcoms["receipt"]
    assert (receipt["read"], receipt["rejected"], context["outlet_events"][asset].extra) == (2, 1, receipt)
    assert db.run("select dag_id, run_id, task_id, map_index from bookshop_meta.loads") == [("dag", "run", "task", -1)]


def test_a_sql_table_is_found_in_dags_sql_without_a_dag(db, connections):
    assert run(load_items(endpoint="orders/eu", table="shop_orders.sql", since="2026-06-01", until="2026-06-03")) > 0
    assert db.run("select distinct region from raw.orders") == [("eu",)]


def test_the_dags_search_path_comes_first_and_the_file_is_a_template(db, api, tmp_path):
    (tmp_path / "shop_orders.sql").write_text("create table if not exists {{ params.name }} (id integer primary key)")
    api.stock([item(1)])
    with DAG("dag", template_searchpath=str(tmp_path)) as dag:
        operator = load_items(table="shop_orders.sql")
    dag.resolve_template_files()
    run(operator, task_context(params={"name": "mine"}))
    assert db.rows(table="mine") == [(1,)]


@pytest.mark.parametrize("table", ["{{ params.file }}", "{{ params.stem }}.sql", "{{ params.ddl }}"])
def test_what_comes_from_a_template_is_always_a_name(db, api, table):
    params = {"file": "shop_orders.sql", "stem": "shop_orders", "ddl": "create table t (id integer primary key)"}
    with pytest.raises(AirflowFailException, match="does not exist"):
        run(load_items(table=table), task_context(params=params))
    assert db.run("select to_regclass('t'), to_regclass('raw.orders')") == [(None, None)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"conn_id": "wrong_token"}, "401 Unauthorized; check the connection's token"),
        ({"table": "nope"}, "nope does not exist"),
        ({"table": "nope.sql"}, "nope.sql was not found"),
        ({"columns": {"id": None}}, "lacks id"),
        ({}, "value is not a number"),
        ({"since": "yesterday"}, "not an ISO date"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "must come before"),
        ({"timezone": "Mars"}, "timezone="),
    ],
)
def test_bad_input_fails_at_once_and_changes_nothing(db, api, connect, arguments, cause):
    connect("wrong_token", conn_type="bookshop", host=api.url, password="wrong")
    db.create(ITEMS)
    api.stock([item(1), item(2, "bad")])
    with pytest.raises(AirflowFailException, match=cause):
        run(load_items(**arguments))
    assert db.rows() == []


def test_an_outage_leaves_the_task_its_retries(api, connect):
    connect("down", conn_type="bookshop_warehouse", host="127.0.0.1", port=free_port())
    with pytest.raises(AirflowException, match="Cannot connect to the warehouse") as caught:
        run(load_items(warehouse_conn_id="down"))
    assert not isinstance(caught.value, AirflowFailException)
    with pytest.raises(AirflowException, match="check that the database is up"):
        run(HasRowsOperator(task_id="check", table="t", conn_id="down"))


def test_on_kill_stops_a_load(db, api):
    db.create(ITEMS)
    api.stock(map(item, range(100)))
    operator = load_items(endpoint="items?limit=1")
    api.api.before_page = lambda request: operator.on_kill()
    with pytest.raises(AirflowException, match="cancelled"):
        run(operator)
    assert (db.rows(), len(api.requests)) == ([], 1)


def test_the_files_that_loaded_have_a_receipt_beside_a_refused_one(db, s3, connections):
    db.create("id integer primary key")
    s3.put("bad.csv", "id\nx\n"), s3.put("good.csv", "id\n1\n")
    context = task_context()
    with pytest.raises(AirflowFailException, match=r"bad\.csv"):
        run(BookshopFilesToWarehouseOperator(task_id="load", prefix=s3.prefix, table="t"), context)
    assert context["ti"].xcoms["receipt"]["inserted"] == 1


def test_copy_into_takes_a_listed_key_or_a_url_and_loads_it_once(db, s3, connections):
    db.create("price numeric")
    s3.put("a b+c.csv", 'price\n"1,250"\n')
    [key], [url] = (BookshopStorageHook().list_keys(prefix) for prefix in (s3.prefix, s3.bucket.url(s3.prefix)))
    hook = BookshopWarehouseHook()
    with pytest.raises(AirflowFailException, match="decimal="):
        hook.copy_into(key, table="t")
    assert [hook.copy_into(each, table="t", decimal=",") for each in (url, key)] == [1, 0]
    assert db.rows() == [(Decimal("1.25"),)]


def test_the_api_hook_fetches_every_page_and_loads_any_iterable(db, api):
    db.create(ITEMS)
    api.stock(map(item, range(30)))
    hook = BookshopApiHook()
    records = hook.fetch("items?limit=2", since=date(2026, 1, 2))
    assert hook.load_to_warehouse(iter(records), table="t") == len(db.rows()) == 6
    assert hook.load_to_warehouse([], table="t") == 0


@pytest.mark.parametrize("kind", ["date", "timestamptz"])
def test_the_checks_find_rows_and_count_a_day(db, connections, kind):
    db.create("id integer", f'create table "Order Lines" ("Sold %" {kind})')
    with pytest.raises(AirflowFailException, match="has no rows"):
        run(HasRowsOperator(task_id="check", table="Order Lines"))
    times = ["2026-01-30 23:59Z", "2026-01-31 00:00Z", "2026-01-31 23:59Z", "2026-02-01"]
    db.run('insert into "Order Lines" select unnest(%s::timestamptz[])', [times])
    run(HasRowsOperator(task_id="check", table='Public."Order Lines"', redshift_conn_id="bookshop_warehouse_default"))
    assert run(CountRowsOperator(task_id="count", table="Order Lines", day="2026-01-31", date_column="Sold %")) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"table": "t; drop table t"}, "does not exist"),
        ({"day": "2026-01-01' or '1"}, "not an ISO date"),
        ({}, "date_column="),
        ({"date_column": "label"}, "date_column="),
    ],
)
def test_a_check_says_what_is_wrong_and_pastes_nothing_into_sql(db, connections, arguments, cause):
    db.create("id integer, label text")
    with pytest.raises(AirflowFailException, match=cause):
        run(CountRowsOperator(**{"task_id": "count", "table": "t", "day": "2026-01-01"} | arguments))
    assert db.rows() == []


def test_the_warehouse_hook_loads_into_the_database_that_it_is_given(stack, db, s3, connections, connect):
    connect("direct", **stack.settings["connections"]["bookshop_warehouse_default"])
    db.create("id integer primary key")
    BookshopWarehouseHook("direct", database="pooled").copy_into(s3.put("a.csv", "id\n1\n"), table="t")
    assert db.rows() == [(1,)]


def test_an_operator_and_a_hook_run_one_table_file_once(db, s3, connections, tmp_path):
    db.create("runs integer")
    path = tmp_path / "books.sql"
    path.write_text("create table if not exists books (id integer primary key);\ninsert into t values (1);\n")
    BookshopWarehouseHook().create_table(str(path))
    run(BookshopFilesToWarehouseOperator(task_id="load", prefix=s3.prefix, table=str(path)))
    assert db.rows() == [(1,)]


def test_a_templated_date_makes_no_new_feed(db, s3, connections):
    db.create("id integer primary key")
    for day, ids in (("2026-01-01", "1\n2\n3\n4"), ("2026-01-02", "2\n3\n4\n5")):
        s3.put(f"{day}/stock.csv", f"id\n{ids}\n")
        load = BookshopFilesToWarehouseOperator(
            task_id="load", prefix=s3.prefix + "{{ ds }}/", table="t", snapshot=True
        )
        run(load, task_context(ds=day))
    assert (db.rows(), db.one("select count(*) from bookshop_meta.feeds")) == ([(2,), (3,), (4,), (5,)], 1)


@pytest.mark.parametrize(
    ("arguments", "cause"), [({"table": "nope"}, "does not exist"), ({"prefix": "s3://nope/"}, "NoSuchBucket")]
)
def test_a_failure_before_the_first_file_is_a_run_of_its_feed(db, s3, connections, arguments, cause):
    db.create("id integer primary key")
    with pytest.raises(AirflowFailException, match=cause):
        run(BookshopFilesToWarehouseOperator(**{"task_id": "load", "prefix": s3.prefix, "table": "t"} | arguments))
    [(outcome, error, task_id)] = db.rows("outcome, error, task_id", "bookshop_meta.feed_runs")
    assert (outcome, cause in error, task_id) == ("refused", True, "task")


def test_the_log_has_only_the_notes_that_are_new(db, s3, connections):
    db.create("id integer primary key, note text")
    logged = []
    for name, content in {"1.csv": "id,other\n1,a\n", "2.csv": "id,other\n2,b\n", "3.csv": "id,more\n3,c\n"}.items():
        s3.put(name, content)
        load = BookshopFilesToWarehouseOperator(task_id="load", prefix=s3.prefix, table="t", columns={"x": None})
        run(load, context := task_context())
        logged.append(load._report.receipt_for_log.notes)
        assert "The source lacks note" in context["ti"].xcoms["receipt"]["notes"]
    assert [len(notes) for notes in logged] == [2, 1, 2]
    assert logged[2] == (
        'Left out, as the table has no such column: "more"',
        "Notes as at the last load, which the ledger has: 1",
    )
