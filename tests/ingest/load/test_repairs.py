"""Rejects come back, loads are undone or accepted, and silence fails."""

from datetime import UTC, datetime, timedelta

import pytest

from bookshop_ingest.common.errors import Refusal
from tests.support.database import counts
from tests.support.shop import ITEMS, item

RELAX = "alter table t drop constraint t_n_check"
KEYED = "id integer primary key, n integer, _load_id bigint"


def send(db, s3, name, rows, **options):
    s3.put(name, "id,n\n" + "".join(f"{key},{n}\n" for key, n in rows.items()))
    return s3.load(db, **options).load_ids[-1]


def open_rejects(db):
    return db.one("select count(*) from bookshop_meta.open_rejects")


def refused(call):
    with pytest.raises(Refusal) as caught:
        call()
    return caught.value


class TestRejects:
    def test_they_come_back_as_their_file_wrote_them_though_it_is_gone(self, db, s3):
        db.create("id integer primary key, n numeric check (n < 100), day date")
        s3.put("1.csv", "id;n;day\n1;1,5;13/01/2026\n2;2.000;03/04/2026\n3;x;\n")
        s3.load(db, max_rejected=2)
        s3.delete("1.csv")
        assert s3.load(db).read == 0
        db.run(RELAX)
        assert counts(s3.load(db)) == {"inserted": 1, "rejected": 1}
        assert db.rows("id, n, day::text")[1] == (2, 2000, "2026-04-03")
        assert (s3.load(db).read, s3.load(db, null_values=["x"]).inserted, open_rejects(db)) == (0, 1, 0)

    @pytest.mark.parametrize("is_late", [False, True])
    def test_one_never_overwrites_a_newer_row(self, db, s3, is_late):
        db.create("id integer primary key, n integer check (n < 100)")
        s3.put("1.csv", "id,n\n1,500\n2,500\n")
        s3.put("2.csv", "id,n\n1,7\n")
        s3.load(db, max_rejected=2, skip=["1.csv"] * is_late)
        s3.load(db, max_rejected=2)
        assert open_rejects(db) == 1 + is_late
        db.run(RELAX)
        s3.load(db)
        assert db.rows() == [(1, 7), (2, 500)]

    @pytest.mark.parametrize("stamp", ["", ", _load_id bigint"])
    def test_one_overwrites_neither_a_hooks_row_nor_one_of_its_own_file(self, db, s3, stamp):
        db.create(f"id integer primary key, n integer check (n < 100){stamp}")
        s3.put("1.csv", "id,n\n1,500\n2,500\n2,7\n")
        s3.load(db, max_rejected=2)
        db.load_records([{"id": 1, "n": 7}])
        db.run(RELAX)
        s3.load(db)
        assert db.rows("id, n") == [(1, 7), (2, 7)]

    def test_the_watermark_loses_none(self, db, shop):
        db.create(f"{ITEMS}, constraint t_n_check check (value < 100)")
        shop.stock([item(1, 500), item(9), item(10, 500)])
        for _ in range(2):
            shop.load(db, max_rejected=2)
        assert open_rejects(db) == 2
        db.run(RELAX)
        assert (shop.load(db).inserted, open_rejects(db)) == (2, 0)

    def test_with_no_key_they_wait_for_accept_after_a_later_load(self, db, s3):
        db.create("n integer check (n < 100)")
        s3.put("1.csv", "n\n500\n")
        s3.put("2.csv", "n\n1\n")
        first = s3.load(db, max_rejected=1).load_ids[0]
        db.run(RELAX)
        assert f"accept {first}" in str(s3.load(db))
        db.accept(first)
        assert [s3.load(db).inserted for _ in range(2)] == [1, 0]


class TestUndo:
    def test_a_wrong_file_stays_out_until_it_changes_and_later_ones_stay(self, db, s3):
        db.create("id integer primary key, n integer, _load_id bigint")
        for name, rows in (("1.csv", "1,1\n2,1"), ("2.csv", "1,9\n2,9\n3,9"), ("3.csv", "2,3")):
            s3.put(name, f"id,n\n{rows}\n")
        wrong = s3.load(db).load_ids[1]
        preview = db.undo(wrong, dry_run=True)
        assert "1 rows removed, 1 given their earlier values, and 0 put back; 1 stay, as a later load" in preview
        assert db.undo(wrong) == preview
        assert db.rows("id, n") == [(1, 1), (2, 3)]
        s3.load(db, reload=True)
        assert db.rows("id, n") == [(1, 1), (2, 3)]
        s3.put("2.csv", "id,n\n4,4\n")
        assert s3.load(db).inserted == 1

    @pytest.mark.parametrize("is_snapshot", [False, True])
    def test_a_file_whose_correction_has_loaded_takes_no_right_row_with_it(self, db, s3, is_snapshot):
        db.create(KEYED)
        right = dict.fromkeys(range(100), 1)
        wrong = send(db, s3, "1.csv", right | {7: 9, 8: 9}, snapshot=is_snapshot)
        send(db, s3, "1.csv", right, snapshot=is_snapshot)
        s3.empty()
        assert "0 rows removed" in db.undo(wrong)
        assert dict(db.rows("id, n")) == right

    @pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
    def test_a_list_that_was_wrong_on_two_days_goes_with_the_second_undo(self, db, s3, order):
        db.create(KEYED)
        send(db, s3, "2025-12-01.csv", {1: 1, 2: 1})
        wrong = [send(db, s3, f"2025-12-0{day}.csv", {1: 9, 3: 9}) for day in (2, 3)]
        db.undo(wrong[order[0]])
        assert db.rows("id, n") == [(1, 9), (2, 1), (3, 9)]
        db.undo(wrong[order[1]])
        assert db.rows("id, n") == [(1, 1), (2, 1)]

    def test_a_snapshots_reject_confirms_nothing(self, db, s3):
        db.create(KEYED)
        options = {"snapshot": True, "max_rejected": 1}
        loads = [send(db, s3, f"{day}.csv", {1: n, 2: day}, **options) for day, n in enumerate([1, 9, "x"])]
        db.undo(loads[1])
        assert db.rows("id, n") == [(1, 1), (2, 2)]

    @pytest.mark.parametrize(
        ("kind", "key"),
        [
            ("text", " a b "),
            ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
            ("timestamptz", "2026-01-31T10:00:00.25+01:00"),
            ("date", "2026-01-02"),
            ("numeric(9, 3)", "1.5"),
            ("char(4)", "ab"),
            ("boolean", "yes"),
        ],
    )
    def test_a_confirmed_row_stays_whatever_the_type_of_its_key(self, db, kind, key):
        db.create(f"id {kind} primary key, n integer, _load_id bigint")
        first, _ = (db.load_records([{"id": key, "n": 1}]).load_ids[0] for _ in range(2))
        db.undo(first)
        assert db.rows("n") == [(1,)]

    def test_it_is_refused_if_a_later_load_may_have_confirmed_rows_and_has_no_trace(self, db, s3):
        db.create(KEYED)
        first, second = send(db, s3, "1.csv", {1: 1}), send(db, s3, "2.csv", {1: 1, 2: 2})
        db.run("delete from bookshop_meta.traces")
        assert f"no trace to tell which; undo {second} first" in str(refused(lambda: db.undo(first)))
        db.undo(second), db.undo(first), db.accept(second)
        s3.load(db)
        assert db.rows("id, n") == [(1, 1), (2, 2)]

    def test_it_is_refused_if_another_feed_has_changed_other_columns_of_its_rows(self, db, s3):
        db.create(f"{KEYED}, stock integer")
        send(db, s3, "prices/1.csv", {1: 1, 2: 1}, folder="prices/")
        wrong = send(db, s3, "prices/2.csv", {1: 9, 2: 1}, folder="prices/")
        for name, rows in (("stock/1.csv", "2,5"), ("stock/2.csv", "1,5")):
            assert "1 given their earlier values" in db.undo(wrong, dry_run=True)
            s3.put(name, f"id,stock\n{rows}\n")
            [stock] = s3.load(db, "stock/").load_ids
        assert f"undo {stock} first" in str(refused(lambda: db.undo(wrong)))
        db.undo(stock), db.undo(wrong), db.accept(stock)
        s3.load(db, "stock/")
        assert db.rows("id, n, stock") == [(1, 1, 5), (2, 1, 5)]

    def test_a_reload_says_why_an_undone_file_stays_out_and_accept_lets_it_in(self, db, s3):
        db.create("id integer primary key, day date, _load_id bigint")
        s3.put("1.csv", "id,day\n1,01/02/2026\n")
        [misread] = s3.load(db, date_order="mdy").load_ids
        db.undo(misread)
        assert f"stays out even of a reload; `accept {misread}`" in str(s3.load(db, date_order="dmy", reload=True))
        db.accept(misread)
        s3.load(db, date_order="dmy")
        assert db.rows("day::text") == [("2026-02-01",)]

    def test_that_of_a_plain_append_does_not_expire(self, db, s3):
        db.create("id integer, n integer, _load_id bigint")
        rows = dict.fromkeys(range(10), 1)
        old = send(db, s3, "sales.csv", rows)
        db.run("update bookshop_meta.loads set started_at = now() - interval '21 days'")
        assert f"undo {old}" in str(refused(lambda: send(db, s3, "corrected.csv", rows | {0: 2})))
        db.undo(old)
        s3.load(db)
        assert db.rows("id, n") == sorted((rows | {0: 2}).items())

    def test_what_cannot_be_undone_is_refused_with_its_one_true_cause(self, db, s3):
        db.create(KEYED)
        emptied = send(db, s3, "1.csv", {1: 1})
        db.run("truncate t")
        undone = send(db, s3, "1.csv", {2: 1})
        bad = refused(lambda: send(db, s3, "2.csv", {3: "x"})).load_id
        db.undo(undone)
        causes = {
            emptied: "was emptied or restored",
            undone: f"undone already, by load {bad + 1}",
            bad: "was refused",
            bad + 1: "is itself an undo",
        }
        for load_id, cause in causes.items():
            with pytest.raises(Refusal, match=cause):
                db.undo(load_id)

    @pytest.mark.parametrize("marks", ["", ", _deleted_at timestamptz"])
    def test_children_deletions_and_the_watermark_go_back(self, db, shop, marks):
        db.create(f"{ITEMS}, _load_id bigint{marks}")
        db.run("create table lines (id integer references t, sku text)")
        options = {"children": {"lines": "lines"}, "deleted_path": "gone"}
        shop.stock(item(number) | {"lines": [{"sku": "a"}]} for number in (1, 2, 3))
        shop.load(db, **options)
        before = db.rows(), db.rows("*", "lines")
        for number, change in ((1, {"lines": []}), (2, {"gone": True}), (3, {}), (4, {"lines": [{"sku": "b"}]})):
            shop.items.put(item(number, 1, item(50 + 5 * number)["updated_at"]) | change)
        db.undo(*shop.load(db, **options).load_ids)
        assert (db.rows(), db.rows("*", "lines")) == before
        assert shop.load(db, **options).read == 4

    @pytest.mark.parametrize("edit", ["update t set n = 0", "delete from bookshop_meta.kept_rows"])
    def test_it_is_refused_if_every_row_was_rewritten_or_the_kept_ones_are_gone(self, db, edit):
        db.create("id integer primary key, n integer, _load_id bigint")
        db.load("id,n\n1,1\n")
        [wrong] = db.load("id,n\n1,2\n2,2\n").load_ids
        db.run(edit)
        assert "corrected file" in str(refused(lambda: db.undo(wrong)))

    def test_what_a_person_has_done_since_stays(self, db):
        db.create("id integer primary key, n integer, note text, _load_id bigint")
        db.load("id,n,note\n1,1,a\n2,1,a\n3,1,a\n")
        [wrong] = db.load("id,n,note\n1,2,b\n2,2,b\n3,2,b\n4,2,b\n").load_ids
        db.run("update t set note = 'hers' where id = 1; delete from t where id = 2")
        db.undo(wrong)
        assert db.rows("id, n, note") == [(1, 2, "hers"), (3, 1, "a")]

    def test_awkward_columns_come_back_and_a_renamed_one_is_refused(self, db):
        db.create(
            "id integer primary key, load_id int, child int, rows int, kept jsonb default 'null', _load_id bigint"
        )
        db.load("id,load_id,child,rows\n1,1,1,1\n")
        before = db.rows("t::text")
        [wrong] = db.load("id,load_id,child,rows\n1,2,2,2\n").load_ids
        db.run("alter table t rename child to other")
        assert "had a column child" in str(refused(lambda: db.undo(wrong)))
        db.run("alter table t rename other to child")
        db.undo(wrong)
        assert db.rows("t::text") == before

    def test_it_is_refused_after_a_child_was_added_by_hand(self, db):
        db.create("id integer primary key, _load_id bigint")
        db.run("create table lines (id integer references t, n integer)")
        [wrong] = db.load_records([{"id": 1, "lines": [{"n": 1}]}], children={"lines": "lines"}).load_ids
        db.run("insert into lines values (1, 77)")
        assert "by hand" in str(refused(lambda: db.undo(wrong)))


class TestGuards:
    def test_one_snapshot_is_let_past_each_guard(self, db, s3):
        db.create("id integer primary key")
        s3.put("1.csv", "id\n1\n2\n3\n4\n")
        s3.load(db, snapshot=True)
        s3.put("2.csv", "id\n1\n")
        for guard in ("max_deleted", "min_rows"):
            refusal = refused(lambda: s3.load(db, snapshot=True, min_rows=0.5))
            assert guard in refusal.headline
            assert f"accept {refusal.load_id}" in refusal.headline
            db.accept(refusal.load_id)
        assert s3.load(db, snapshot=True, min_rows=0.5).deleted == 3
        s3.put("3.csv", "id\n")
        refused(lambda: s3.load(db, snapshot=True))

    def test_a_bad_file_cannot_be_accepted_but_can_be_set_aside(self, db, s3):
        db.create("id integer")
        s3.put("1.csv", "id\nx\n")
        load_id = refused(lambda: s3.load(db)).load_id
        refused(lambda: db.accept(load_id))
        db.accept(load_id, skip=True)
        assert "set aside" in str(s3.load(db))
        s3.put("1.csv", "id\n1\n")
        assert s3.load(db).inserted == 1

    def test_a_small_file_gets_a_note(self, db, s3):
        db.create("id integer primary key")
        for number in range(3):
            s3.put(f"{number}.csv", f"id\n1\n2\n3{number}\n")
        s3.load(db)
        s3.put("small.csv", "id\n7\n")
        assert "where 3 is usual" in str(s3.load(db))

    def test_silence_fails_and_a_repeat_counts(self, db, s3):
        db.create("id integer primary key")
        week = {"expect_every": timedelta(days=8)}
        s3.load(db, **week)
        db.run("update bookshop_meta.feeds set first_run_at = now() - interval '9 days'")
        assert "its first run" in str(refused(lambda: s3.load(db, **week)))
        s3.put("1.csv", "id\n1\n", datetime(2026, 1, 1, tzinfo=UTC))
        assert "since 2026-01-01 00:00" in str(refused(lambda: s3.load(db, **week)))
        s3.put("1.csv", "id\n1\n", datetime.now(UTC))
        assert (s3.load(db, **week).read, db.rows()) == (0, [(1,)])

    def test_an_api_is_silent_until_a_record_changes(self, db, shop):
        db.create(ITEMS)
        shop.stock([item(1)])
        shop.load(db)
        db.run("update bookshop_meta.feeds set last_arrival_at = now() - interval '2 days'")
        refused(lambda: shop.load(db, expect_every=timedelta(days=1)))
        shop.items.put(item(2))
        assert shop.load(db, expect_every=timedelta(days=1)).inserted == 1


def test_cell_values_expire(db):
    db.create("id integer primary key, name varchar(6), _load_id bigint")
    db.load("id,name\n1,secret\n")
    db.load("id,name\n1,x\n")
    db.refusal("id,name\n2,secretive\n")
    for table, column in (("loads", "finished_at"), ("feed_runs", "started_at"), ("kept_rows", "kept_at")):
        db.run(f"update bookshop_meta.{table} set {column} = now() - interval '91 days'")
    db.load("id,name\n3,x\n")
    tables = db.run("select tablename from pg_tables where schemaname = 'bookshop_meta'")
    assert [name for (name,) in tables if "secret" in str(db.run(f"table bookshop_meta.{name}"))] == []


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
        ("timestamptz", "2026-01-31T10:00:00Z"),
        ("numeric(4, 2)", "1.5"),
    ],
)
def test_a_reject_is_closed_by_a_later_row_whatever_the_type_of_its_key(db, kind, key):
    db.create(f"id {kind} primary key, value integer")
    db.load(f"id,value\n{key},x\n", max_rejected=1)
    assert db.one("select count(*) from bookshop_meta.open_rejects") == 1
    db.load(f"id,value\n{key},1\n")
    assert db.one("select count(*) from bookshop_meta.open_rejects") == 0


def test_a_file_that_a_guard_refuses_each_run_keeps_one_copy_of_its_rejects(db, s3):
    db.create("id integer primary key")
    s3.put("1.csv", "id\n1\nx\n")
    for _ in range(3):
        with pytest.raises(Refusal, match="min_rows"):
            s3.load(db, max_rejected=1, min_rows=5)
    assert db.one("select count(*) from bookshop_meta.rejects") == 1
