"""Sequences of deliveries and of what people do, each of which could end green with a wrong table."""

import gzip
import threading
from datetime import timedelta

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.shop import ITEMS, START, item

SALES = "day date, sku text, qty integer, _load_id bigint"
PRICES = "id integer primary key, price numeric(4, 2), _load_id bigint"
WHOLE = {"snapshot": True, "full_read_every": timedelta()}
LINES = {"children": {"lines": "lines"}}


def refused(action, match=None):
    with pytest.raises(Refusal, match=match) as caught:
        action()
    return caught.value


def sales(day="2025-12-01", quantities=range(1, 21), end="\n"):
    return end.join(["day,sku,qty", *(f"{day},s{qty % 100},{qty}" for qty in quantities), ""])


def prices(**by_id):
    return "".join(["id,price\n", *(f"{name[1:]},{price}\n" for name, price in by_id.items())])


def sold(db):
    return db.run("select extract(day from day)::int, sum(qty) from t group by 1 order by 1")


def restore(db, table="t"):
    db.run(f"delete from {table}; insert into {table} table dump")


class TestSales:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.create(SALES)

    @pytest.mark.parametrize(
        ("again", "total"),
        [
            (sales(end="\r\n"), 210),
            (sales(quantities=range(20, 0, -1)), 210),
            (sales(quantities=[*range(1, 20), 120]), 310),
        ],
        ids=["other line ends", "sorted", "corrected"],
    )
    def test_a_resend_is_refused_unless_it_replaces_its_day(self, db, s3, again, total):
        s3.put("sales_2025-12-01.csv", sales())
        s3.load(db)
        s3.put("sales_2025-12-01_v2.csv", again)
        refused(lambda: s3.load(db), "replace_by=")
        assert sold(db) == [(1, 210)]
        s3.load(db, replace_by="day")
        assert sold(db) == [(1, total)]

    def test_numbered_files_with_the_same_dated_rows_are_refused(self, db, s3):
        for name in ("sales_0001.csv", "sales_0002.csv"):
            s3.put(name, sales())
        refused(lambda: s3.load(db), "sales_0002.csv has the same rows as")

    def test_another_stores_sales_do_not_replace_the_first_ones(self, db, s3):
        s3.put("leeds.csv", sales())
        s3.put("york.csv", sales(quantities=range(31, 51)))
        refused(lambda: s3.load(db, replace_by="day"), "a further column tells the senders apart")
        assert sold(db) == [(1, 210)]

    def test_a_row_with_no_period_is_a_reject_and_a_returning_one_joins_its_period(self, db, s3):
        db.run("alter table t add constraint small check (qty < 100)")
        s3.put("1.csv", sales(quantities=[1, 2, 300]) + ",s4,4\n")
        assert s3.load(db, replace_by="day", max_rejected=2).rejected == 2
        db.run("alter table t drop constraint small")
        s3.load(db, replace_by="day", max_rejected=2)
        assert sold(db) == [(1, 303)]

    @pytest.mark.parametrize("options", [{"on_change": "replace"}, {"replace_by": "day"}], ids=str)
    def test_a_name_that_comes_again_with_only_its_header_deletes_nothing(self, db, s3, options):
        s3.put("sales_2025-12-01.csv", sales())
        s3.load(db, pattern="sales_{day}.csv", **options)
        s3.put("sales_2025-12-01.csv", sales(quantities=()))
        refused(lambda: s3.load(db, pattern="sales_{day}.csv", **options), "max_deleted")
        assert sold(db) == [(1, 210)]

    @pytest.mark.parametrize("has_run_between", [False, True])
    def test_todays_file_takes_the_name_of_an_archived_one(self, db, s3, has_run_between):
        s3.put("sales.csv", sales())
        s3.load(db, on_change="replace")
        s3.move("sales.csv", "archive/sales.csv")
        if has_run_between:
            s3.load(db, on_change="replace")
        s3.put("sales.csv", sales("2025-12-02"))
        s3.load(db, on_change="replace")
        assert sold(db) == [(1, 210), (2, 210)]

    @pytest.mark.parametrize("quantities", [[*range(1, 20), 120], [7]])
    def test_a_file_that_is_corrected_and_archived_between_two_runs_is_refused(self, db, s3, quantities):
        s3.put("sales.csv", sales())
        s3.load(db, on_change="replace")
        s3.delete("sales.csv")
        s3.put("archive/sales.csv", sales(quantities=quantities))
        refused(lambda: s3.load(db, on_change="replace"), "undo")
        assert sold(db) == [(1, 210)]

    @pytest.mark.parametrize(
        ("name", "order", "day"),
        [("201012", "dmy", "2012-10-20"), ("201012", "ymd", "2020-10-12"), ("05012025", "dmy", "2025-01-05")],
    )
    def test_a_day_in_a_name_follows_date_order(self, db, s3, name, order, day):
        s3.put(f"s_{name}.csv", "sku\na\n")
        s3.load(db, pattern="s_{day}.csv", date_order=order)
        assert db.rows("day::text") == [(day,)]

    def test_an_empty_gzip_has_no_rows_and_a_file_of_no_bytes_needs_allow_empty(self, db, s3):
        for number in (1, 2):
            s3.put(f"{number}.jsonl.gz", gzip.compress(b"", mtime=number))
        assert s3.load(db).read == 0
        s3.put("3.csv", "")
        refused(lambda: s3.load(db), "allow_empty=")
        assert (len(s3.load(db, allow_empty=True).load_ids), s3.load(db).load_ids) == (1, ())

    def test_undoing_one_of_many_files_takes_only_that(self, db, s3):
        for number in range(120):
            s3.put(f"{number:03d}.csv", sales(quantities=[number]))
        db.undo(s3.load(db).load_ids[40])
        assert db.rows("qty") == [(number,) for number in range(120) if number != 40]
        assert s3.load(db).load_ids == ()


class TestPrices:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.create(PRICES)

    @pytest.mark.parametrize(("order_by", "price"), [("date", 6), ("arrival", 3)])
    def test_a_corrected_older_list_gives_way_to_the_newer_one(self, db, s3, order_by, price):
        for day, value in (("03", 5), ("06", 6), ("03", 3)):
            s3.put(f"prices_2025-12-{day}.csv", prices(_1=value))
            receipt = s3.load(db, order_by=order_by)
        assert db.rows("price") == [(price,)]
        assert ('order_by="arrival"' in str(receipt)) == (order_by == "date")

    def test_a_date_far_ahead_is_refused(self, db, s3):
        s3.put("prices_2062-01-01.csv", prices(_1=5))
        refused(lambda: s3.load(db), 'order_by="arrival"')

    def test_prices_that_go_back_in_another_folder_are_no_move(self, db, s3):
        for folder, value in (("mon", 5), ("tue", 6)):
            s3.put(f"{folder}/prices.csv", prices(_1=value))
            s3.load(db)
            s3.delete(f"{folder}/prices.csv")
        s3.put("wed/prices.csv", prices(_1=5))
        db.accept(refused(lambda: s3.load(db), "on_repeat=").load_id)
        assert (s3.load(db).updated, db.rows("price")) == (1, [(5,)])

    def test_an_erased_customer_stays_erased(self, db, s3):
        for number in (1, 2):
            s3.put(f"{number}.csv", prices(**{f"_{number}": 5}))
            s3.load(db)
        db.run("delete from t where id = 2")
        db.accept(refused(lambda: s3.load(db), "--restored").load_id)
        assert (s3.load(db).load_ids, db.rows("id")) == ((), [(1,)])

    def test_what_was_undone_is_taken_out_again_after_a_restore(self, db, s3):
        s3.put("1.csv", prices(_1=1, _2=1))
        s3.put("2.csv", prices(_2=9, _3=9))
        wrong = s3.load(db).load_ids[1]
        db.run("create table dump as table t")
        db.undo(wrong)
        restore(db)
        s3.load_after_a_restore(db)
        assert db.rows("id, price") == [(1, 1), (2, 1)]

    def test_an_undo_never_cascades_into_a_users_table(self, db, s3):
        db.run("create table notes (id integer references t on delete cascade)")
        s3.put("1.csv", prices(_1=1))
        s3.put("2.csv", prices(_2=1))
        first, second = s3.load(db).load_ids
        db.run("insert into notes values (2)")
        db.undo(first)
        refused(lambda: db.undo(second), "rows of public.notes")
        assert (db.rows("id"), db.rows("*", "notes")) == ([(2,)], [(2,)])

    def test_the_snapshot_before_an_undone_one_loads_after_a_truncate(self, db, s3):
        for number in (1, 2):
            s3.put(f"{number}.csv", prices(_1=number))
            receipt = s3.load(db, snapshot=True)
        db.undo(*receipt.load_ids)
        db.run("truncate t")
        assert (s3.load(db, snapshot=True).inserted, db.rows("price")) == (1, [(1,)])

    def test_an_empty_snapshot_is_refused(self, db, s3):
        s3.put("1.csv", prices(_1=1))
        s3.load(db, snapshot=True)
        s3.put("2.jsonl.gz", gzip.compress(b""))
        refused(lambda: s3.load(db, snapshot=True), "would delete 1 of the 1 rows")

    def test_accepting_an_overtaken_snapshot_names_the_newer_load(self, db, s3):
        s3.put("1.csv", prices(_1=1, _2=1, _3=1, _4=1))
        s3.load(db, snapshot=True)
        s3.put("2.csv", prices(_1=2))
        short = refused(lambda: s3.load(db, snapshot=True)).load_id
        s3.put("3.csv", prices(_1=3, _2=3, _3=3, _4=3))
        [newer] = s3.load(db, snapshot=True).load_ids
        refused(lambda: db.accept(short), f"newer snapshot of load {newer} has")

    def test_editing_the_pattern_loses_no_decision_and_no_reject(self, db, s3):
        s3.put("bad.csv", "id,price\nx,x\ny,y\n")
        s3.put("good.csv", prices(_1=1, _2=200))
        db.accept(refused(lambda: s3.load(db, max_rejected=1)).load_id, skip=True)
        db.run("alter table t alter price type numeric(6, 2)")
        s3.load(db, pattern="*.csv", max_rejected=5)
        assert (db.rows("id, price"), db.rows("*", "bookshop_meta.open_rejects")) == ([(1, 1), (2, 200)], [])

    @pytest.mark.parametrize(
        "task", [Task(), Task(dag_id="nightly", task_id="load", map_index=-1)], ids=["a hook", "a task"]
    )
    def test_a_snapshot_whose_prefix_moves_loads_after_one_accept(self, db, s3, task):
        rows = {f"_{number}": 1 for number in range(9)}
        s3.put("old/1.csv", prices(**rows, _9=1))
        s3.load(db, "old/", snapshot=True, task=task)
        s3.put("new/2.csv", prices(**rows))
        if not task.task_id:
            db.accept(refused(lambda: s3.load(db, "new/", snapshot=True), "delete_others=").load_id)
        assert s3.load(db, "new/", snapshot=True, task=task).deleted == 1

    def test_a_reject_does_not_overwrite_the_row_that_an_analyst_has_entered(self, db, s3):
        s3.put("1.csv", prices(_1=1, _2=200, _3=300))
        s3.load(db, max_rejected=2)
        db.run("insert into t values (2, 2); alter table t alter price type numeric(6, 2)")
        s3.load(db, max_rejected=2)
        assert db.rows("id, price") == [(1, 1), (2, 2), (3, 300)]


class TestAnApi:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.create(f"{ITEMS}, _load_id bigint")

    def test_an_acceptance_covers_only_as_many_deletions_as_were_shown(self, db, shop):
        shop.stock(map(item, range(100)))
        shop.load(db, **WHOLE)
        shop.stock(item(number) for number in range(100) if not 10 <= number < 40)
        db.accept(refused(lambda: shop.load(db, **WHOLE), "delete 30 of").load_id)
        shop.stock([item(0), item(99)])
        refused(lambda: shop.load(db, **WHOLE), "delete 98 of")

    def test_a_snapshot_whose_query_is_edited_goes_on(self, db, shop):
        shop.stock(map(item, range(10)))
        shop.load(db, "items?limit=100", **WHOLE)
        shop.stock(item(number) for number in range(10) if number != 5)
        db.accept(refused(lambda: shop.load(db, "items?limit=250", **WHOLE), "delete_others=").load_id)
        assert shop.load(db, "items?limit=250", **WHOLE).deleted == 1
        shop.stock(item(number) for number in range(10) if number not in (5, 6))
        assert shop.load(db, "items?limit=250", **WHOLE).deleted == 1

    def test_a_reject_that_the_shop_has_deleted_does_not_return(self, db, shop):
        shop.stock([item(1), item(2, 2**40), item(3)])
        shop.load(db, **WHOLE, max_rejected=1)
        shop.stock([item(1), item(3)])
        shop.load(db, **WHOLE)
        db.run("alter table t alter value type bigint")
        shop.load(db, **WHOLE)
        assert db.rows("id") == [(1,), (3,)]

    def test_only_the_child_table_is_restored(self, db, shop):
        db.run("create table lines (id integer references t, sku text)")
        for number in (1, 2):
            shop.items.put(item(number * 50) | {"lines": [{"sku": "a"}]})
            shop.load(db, **LINES)
            db.run("create table if not exists dump as table lines")
        restore(db, "lines")
        db.accept(refused(lambda: shop.load(db, **LINES), "public.lines .*--restored").load_id, restored=True)
        shop.load(db, **LINES)
        assert db.rows("id", "lines") == [(50,), (100,)]

    def test_only_the_line_that_has_changed_is_written(self, db):
        db.run("create table lines (id integer references t, sku text, qty integer, primary key (id, sku))")
        db.run("create table notes (id integer, sku text, foreign key (id, sku) references lines on delete cascade)")
        db.load_records([item(1) | {"lines": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 1}]}], **LINES)
        db.run("insert into notes values (1, 'a'), (1, 'b')")
        before = db.rows("sku, xmin::text", "lines")
        db.load_records([item(1) | {"lines": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}]}], **LINES)
        assert (db.rows("sku, xmin::text", "lines")[0], len(db.rows("*", "notes"))) == (before[0], 2)
        assert db.rows("sku, qty", "lines") == [("a", 1), ("b", 2)]

    @pytest.mark.parametrize("deleting", [{"deleted_path": "gone"}, WHOLE], ids=str)
    def test_a_backfill_does_not_bring_back_what_a_later_read_has_deleted(self, db, shop, deleting):
        def backfill():
            yield item(2)
            shop.stock([item(1), *[item(2, 0, START + timedelta(days=9)) | {"gone": True}] * is_flagged, item(3)])
            shop.load(db, max_deleted=0.5, **deleting)

        is_flagged = "deleted_path" in deleting
        shop.stock(map(item, (1, 2, 3)))
        shop.load(db, **deleting)
        db.load_records(backfill())
        assert db.rows("id") == [(1,), (3,)]


def test_a_dry_run_that_adds_a_column_never_holds_up_a_reader(db):
    def records():
        yield {"id": 1, "note": "a"}
        reader = threading.Thread(target=lambda: seen.append(db.run("set local lock_timeout = '2s'; table t")))
        reader.start(), reader.join()

    seen = []
    db.create("id integer primary key")
    table = parse_ddl("t.sql", "create table if not exists t (id integer primary key, note text)")
    assert db.load_records(records(), table, dry_run=True).inserted == 1
    assert (len(seen), db.run("select column_name from information_schema.columns where table_name = 't'")) == (
        1,
        [("id",)],
    )


def test_a_late_row_applies_once_the_file_that_only_confirmed_the_old_one_is_undone(db, s3):
    db.create(PRICES)
    for day, content in ((1, prices(_1=1, _9=9)), (5, prices(_1=1, _2=5)), (3, prices(_1=3, _3=3))):
        s3.put(f"2025-12-0{day}.csv", content)
        s3.load(db)
    newer, late = (db.one(f"select _load_id from t where id = {key}") for key in (2, 3))
    refused(lambda: db.undo(newer), f"undo {late} first")
    db.undo(late), db.undo(newer), db.accept(late)
    s3.load(db)
    assert db.rows("id, price") == [(1, 3), (3, 3), (9, 9)]


@pytest.mark.parametrize(("undone", "price"), [(4, 5), (5, None)], ids=["newer data stays", "the purge returns"])
def test_a_purge_holds_until_newer_data_comes_and_again_once_that_is_undone(db, s3, undone, price):
    db.create(PRICES)
    load_ids = {}
    for day in (1, 4, 5):
        s3.put(f"2025-12-0{day}.csv", f"id,price\n1{day},0\n" + f"1,{day}\n" * (day > 1))
        [load_ids[day]] = s3.load(db).load_ids
        if day == 4:
            db.run("delete from t where id = 1")
    db.undo(load_ids[undone])
    assert dict(db.rows("id, price")).get(1) == price


def test_a_late_file_with_a_higher_version_is_newer_data_than_an_edit(db, s3):
    db.create(f"{PRICES}, version integer")
    s3.put("2025-12-05.csv", "id,price,version\n1,5,1\n2,5,1\n")
    s3.load(db, version_column="version")
    db.run("update t set price = 7")
    s3.put("2025-12-03.csv", "id,price,version\n1,3,2\n2,3,1\n")
    s3.load(db, version_column="version")
    assert db.rows("id, price") == [(1, 3), (2, 7)]


def test_a_late_file_fills_its_own_columns_of_a_purged_row_that_has_come_back(db, s3):
    db.create(f"{PRICES}, stock integer")
    s3.put("prices/2025-12-05.csv", prices(_1=5, _2=5))
    s3.load(db, "prices/")
    db.run("delete from t where id = 1")
    s3.put("prices/2025-12-06.csv", prices(_1=6))
    s3.load(db, "prices/")
    s3.put("stock/2025-12-02.csv", "id,stock\n1,2\n")
    s3.load(db, "stock/")
    assert db.rows("id, price, stock") == [(1, 6, 2), (2, 5, None)]


def test_a_rejected_row_does_not_keep_a_purge_in_force(db, s3):
    db.create(PRICES)
    s3.put("2025-12-01.csv", prices(_1=1, _2=1))
    s3.put("2025-12-05.csv", prices(_1="dear", _3=5))
    s3.load(db, max_rejected=1)
    db.run("delete from t where id = 1")
    s3.put("2025-12-03.csv", prices(_1=3))
    s3.load(db, max_rejected=1)
    assert db.rows("id, price") == [(1, 3), (2, 1), (3, 5)]


def test_a_key_named_period_gives_way_like_any_other(db, s3):
    db.create("period text primary key, amount integer")
    for day in (6, 3):
        s3.put(f"2025-12-0{day}.csv", f"period,amount\nP12,{day}\n")
        s3.load(db)
    assert db.rows("amount") == [(6,)]


def test_a_file_that_is_put_back_after_a_wrong_one_is_nothing_new(db, s3):
    db.create(SALES)
    s3.put("sales.csv", sales())
    s3.load(db)
    s3.put("sales.csv", sales("2025-12-02"))
    refused(lambda: s3.load(db), "on_change=")
    s3.put("sales.csv", sales())
    assert (s3.load(db).load_ids, sold(db)) == ((), [(1, 210)])


def test_a_restore_is_seen_after_an_undo_that_changed_no_row(db, s3):
    db.create(PRICES)
    s3.put("1.csv", prices(_1=1, _2=1))
    [first] = s3.load(db, snapshot=True).load_ids
    db.run("create table dump as table t")
    s3.put("2.csv", prices(_1=1))
    s3.load(db, snapshot=True, max_deleted=1)
    db.undo(first)
    restore(db)
    s3.load_after_a_restore(db, snapshot=True, max_deleted=1)
    assert db.rows("id") == [(1,)]


def test_an_edit_that_an_undo_has_put_back_outlasts_the_next_undo(db, s3):
    db.create(PRICES)
    s3.put("1.csv", prices(_1=1, _2=1))
    s3.put("2.csv", prices(_1=1, _3=3, _4=4))
    first = s3.load(db).load_ids[0]
    db.run("update t set price = 7 where id = 3")
    s3.put("3.csv", prices(_3=9))
    db.undo(*s3.load(db).load_ids)
    db.undo(first)
    s3.load(db)
    assert db.rows("id, price") == [(1, 1), (3, 7), (4, 4)]


def test_an_undo_leaves_a_row_that_was_confirmed_and_then_edited(db, s3):
    db.create(f"{PRICES}, note text")
    for number, rows in enumerate(["1,1,a\n2,1,a", "1,2,b\n2,2,b", "1,2,b\n3,3,c"]):
        s3.put(f"{number}.csv", f"id,price,note\n{rows}\n")
    wrong = s3.load(db).load_ids[1]
    db.run("update t set note = 'hers' where id = 1")
    db.undo(wrong)
    s3.load(db)
    assert db.rows("id, price, note") == [(1, 2, "hers"), (2, 1, "a"), (3, 3, "c")]


def test_a_reload_that_is_refused_brings_back_none_of_the_files_rejects(db, s3):
    db.create(PRICES)
    s3.put("1.csv", "id,price,cost\n1,1,x\n2,x,2\n")
    s3.load(db, max_rejected=1)
    refused(lambda: s3.load(db, columns={"cost": "price", "price": None}, reload=True))
    assert db.rows("id") == [(1,)]
