"""`history=True`."""

from datetime import UTC, datetime

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.shop import item

COLUMNS = "sku text primary key, price integer, _load_id bigint"
SNAPSHOT = {"snapshot": True, "max_deleted": 1}


@pytest.fixture(autouse=True)
def table(db):
    db.create(COLUMNS)


def put(s3, day, suffix="", **prices):
    s3.put(f"prices_2025-12-0{day}{suffix}.csv", "sku,price\n" + "".join(f"{k},{v}\n" for k, v in prices.items()))


def send(db, s3, day, options=SNAPSHOT, **prices):
    """Returns the file's load."""
    put(s3, day, **prices)
    return s3.load(db, history=True, **options).load_ids[-1]


def states(db, value="price", key="sku"):
    """As in `a=5 1-3`, for the price 5 from the 1st until the 3rd."""
    days = "to_char(_valid_from, 'FMDD'), '-', to_char(_valid_to, 'FMDD')"
    return [
        text
        for (text,) in db.run(
            f"select concat({key}, '=', {value}, ' ', {days}) from t_history order by {key}, _valid_from"
        )
    ]


def test_each_snapshot_of_a_backlog_loads_in_order(db, s3):
    for day, prices in [(4, {"a": 5, "b": 1}), (1, {"a": 5, "b": 1}), (2, {"a": 6, "b": 1}), (3, {"a": 6})]:
        put(s3, day, **prices)
    assert len(s3.load(db, history=True, **SNAPSHOT).load_ids) == 4
    assert s3.load(db, history=True, **SNAPSHOT).load_ids == ()
    assert states(db) == ["a=5 1-2", "a=6 2-4", "a=5 4-", "b=1 1-3", "b=1 4-"]


@pytest.mark.parametrize("options", [SNAPSHOT, {}], ids=["snapshot", "merge"])
def test_a_correction_of_the_newest_file_takes_its_place(db, s3, options):
    send(db, s3, 1, options, a=5, b=1, c=1)
    send(db, s3, 2, options, a=9, b=9)
    correction = send(db, s3, 2, options, a=6, b=1, c=1)
    assert states(db) == ["a=5 1-2", "a=6 2-", "b=1 1-", "c=1 1-"]
    db.undo(correction)
    assert states(db) == ["a=5 1-2", "a=9 2-", "b=1 1-2", "b=9 2-", f"c=1 1-{'2' * bool(options)}"]


@pytest.mark.parametrize("options", [SNAPSHOT, {}], ids=["snapshot", "merge"])
def test_an_older_file_is_refused_until_it_is_set_aside(db, s3, options):
    send(db, s3, 1, options, a=5)
    send(db, s3, 3, options, a=7)
    put(s3, 2, a=6)
    for _ in range(2):
        with pytest.raises(Refusal, match=r"is older than states.*set it aside") as refused:
            s3.load(db, history=True, **options)
    db.accept(refused.value.load_id, skip=True)
    s3.load(db, history=True, **options)
    assert states(db) == ["a=5 1-3", "a=7 3-"]


def test_an_older_file_with_other_keys_takes_its_place(db, s3):
    send(db, s3, 3, {}, a=7)
    send(db, s3, 2, {}, b=1)
    assert states(db) == ["a=7 3-", "b=1 2-"]


def test_later_snapshots_wait_for_one_that_is_refused(db, s3):
    for day, price in enumerate([5, "x", 7], 1):
        put(s3, day, a=price)
    with pytest.raises(Refusal, match="12-02"):
        s3.load(db, history=True, **SNAPSHOT)
    send(db, s3, 2, a=6)
    assert states(db) == ["a=5 1-2", "a=6 2-3", "a=7 3-"]


def test_it_starts_from_the_rows_that_are_there(db, s3):
    put(s3, 1, a=4)
    put(s3, 2, a=5)
    s3.load(db, **SNAPSHOT)
    db.run("insert into t values ('by hand', 0)")
    send(db, s3, 3, a=6)
    assert states(db) == ["a=5 2-3", "a=6 3-", "by hand=0 1-3"]
    assert db.one("select min(_valid_from) from t_history").year == 1970


def test_a_version_says_when_a_record_became_valid(db, shop):
    db.create("id integer primary key, value integer, updated_at timestamptz, _deleted_at timestamptz")
    for day, change in enumerate([{"value": 5}, {"value": 6}, {"gone": True}, {"value": 6}], 1):
        shop.stock([item(1, updated_at=datetime(2026, 1, day, tzinfo=UTC)) | change])
        shop.load(db, history=True, deleted_path="gone")
    assert states(db, "value", "id") == ["1=5 1-2", "1=6 2-3", "1=6 4-"]


def test_an_undo_takes_its_part_back_even_beneath_later_snapshots(db, s3):
    send(db, s3, 1, a=5, b=1, c=1, d=1)
    wrong = send(db, s3, 2, a=6, b=2, new=1)
    send(db, s3, 3, a=5, b=2, c=1)
    db.undo(wrong)
    s3.load(db, history=True, **SNAPSHOT)
    assert states(db) == ["a=5 1-", "b=1 1-3", "b=2 3-", "c=1 1-", "d=1 1-3"]


def test_it_follows_the_table_file_and_the_tables_names(db, s3):
    def options(columns, name="t"):
        return {"table": parse_ddl("t.sql", f"create table if not exists {name} ({columns})")}

    send(db, s3, 1, options(COLUMNS), a=5, b=1)
    wider = "sku text primary key, price numeric, currency text default 'EUR', _load_id bigint"
    send(db, s3, 2, options(wider), a=5.5)
    assert states(db, "price, currency") == ["a=5EUR 1-2", "a=5.5EUR 2-", "b=1EUR 1-"]
    db.run("alter table t rename price to net; alter table t rename to prices")
    send(db, s3, 3, options(wider.replace("price", "net"), "prices") | {"columns": {"price": "net"}}, a=7)
    assert db.rows("net::text", "prices_history") == [("1",), ("5",), ("5.5",), ("7",)]


def test_any_load_keeps_it_up_until_it_is_dropped_and_edits_by_hand_count_from_the_next_run(db, s3):
    send(db, s3, 1, {}, a=5, b=1)
    db.run("update t set price = 2 where sku = 'b'")
    put(s3, 2, a=6)
    s3.load(db)
    today = datetime.now(UTC).day
    assert states(db) == ["a=5 1-2", "a=6 2-", f"b=1 1-{today}", f"b=2 {today}-"]
    db.run("drop table t_history")
    s3.load(db, reload=True)
    assert db.one("select to_regclass('t_history')") is None


def test_a_truncate_and_a_reload_leave_it_as_it_was(db, s3):
    for day, prices in enumerate([{"a": 5, "b": 1}, {"a": 6}, {"a": 7, "c": 1}], 1):
        send(db, s3, day, **prices)
    before = states(db)
    db.run("truncate t")
    for reload in (False, True):
        s3.load(db, history=True, reload=reload, **SNAPSHOT)
        assert states(db) == before


def test_a_dry_run_makes_none(db, s3):
    put(s3, 1, a=5)
    assert s3.load(db, history=True, dry_run=True).inserted == 1
    assert db.one("select to_regclass('t_history')") is None


@pytest.mark.parametrize(
    ("setup", "cause"),
    [("alter table t drop constraint t_pkey", "needs a primary key"), ("create table t_history (a int)", "rename it")],
)
def test_a_table_that_cannot_have_one_is_refused(db, setup, cause):
    db.run(setup)
    assert cause in db.refusal("sku,price\na,1\n", history=True).headline
