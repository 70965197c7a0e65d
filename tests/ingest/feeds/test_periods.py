"""Files that replace their periods, through corrections, late files, reloads, undos and edits to the feed."""

import pytest

from bookshop_ingest.common.errors import Refusal

KEYLESS = "id integer, day date, qty integer, _load_id bigint"
TABLES = {
    "no key": KEYLESS,
    "a key": f"{KEYLESS}, primary key (id)",
    "marked deletions": f"{KEYLESS}, _deleted_at timestamptz, primary key (id)",
    "an identity": f"{KEYLESS}, line bigint generated always as identity primary key",
    "a domain": "id integer, day date, qty positive, _load_id bigint",
    "partitions": f"{KEYLESS}, primary key (id, day)) partition by range (day); create table t1 partition of t "
    "for values from (minvalue) to (maxvalue",
}
BY_DAY = {"replace_by": "day"}


def rows(ids, day=1, qty=1):
    return "".join(f"{number},2025-12-0{day},{qty}\n" for number in ids)


def send(db, s3, name, content, **options):
    """Returns the file's load."""
    s3.put(name, f"id,day,qty\n{content}")
    return s3.load(db, **BY_DAY | options).load_ids[-1]


def ids(db):
    return [number for (number,) in db.rows("id", "t where to_jsonb(t) ->> '_deleted_at' is null")]


@pytest.mark.parametrize("table", TABLES)
class TestEachKindOfTable:
    @pytest.fixture(autouse=True)
    def another_day(self, db, s3, table):
        db.create(TABLES[table], "create domain positive as integer check (value > 0)")
        send(db, s3, "other.csv", rows([99], day=2))

    @pytest.mark.parametrize(
        ("undone", "is_reloaded"), [((2, 1), False), ((1, 2), False), ((1, 2), True), ((0, 2, 1), True)], ids=str
    )
    def test_three_versions_of_a_day_are_undone_in_any_order(self, db, s3, undone, is_reloaded):
        loads = {first: send(db, s3, f"v{first}.csv", rows(range(first, first + 10))) for first in range(3)}
        s3.load(db, reload=is_reloaded, **BY_DAY)
        for version in undone:
            db.undo(loads.pop(version))
            assert ids(db) == [*(range(max(loads), max(loads) + 10) if loads else ()), 99]

    @pytest.mark.parametrize("wrong", [range(10), [*range(10), 30]], ids=["a resend", "a correction"])
    def test_a_late_file_applies_once_the_newer_one_is_undone(self, db, s3, wrong):
        send(db, s3, "2025-12-01.csv", rows(range(10)))
        newer = send(db, s3, "2025-12-05.csv", rows(wrong))
        late = send(db, s3, "2025-12-03.csv", rows(range(1, 11)))
        with pytest.raises(Refusal, match=f"may have given way.*undo {late} first"):
            db.undo(newer)
        db.undo(late), db.undo(newer), db.accept(late)
        s3.load(db, **BY_DAY)
        assert ids(db) == [*range(1, 11), 99]

    def test_an_undo_puts_back_whole_rows(self, db, s3):
        send(db, s3, "1.csv", rows(range(10)))
        before = db.rows("t::text")
        db.undo(send(db, s3, "2.csv", rows(range(9))))
        assert db.rows("t::text") == before


@pytest.mark.parametrize("before", [None, "id"])
def test_a_late_file_spares_the_rows_of_one_that_loaded_with_other_options(db, s3, before):
    db.create(TABLES["a key"])
    send(db, s3, "2025-12-06.csv", rows(range(10)), replace_by=before)
    send(db, s3, "2025-12-03.csv", rows(range(8)))
    assert ids(db) == list(range(10))


def test_a_late_file_moves_a_row_into_a_period_that_a_newer_one_has_replaced(db, s3):
    db.create(TABLES["a key"])
    send(db, s3, "2025-12-01.csv", rows(range(10)))
    send(db, s3, "2025-12-05.csv", rows([20], day=2))
    send(db, s3, "2025-12-03.csv", rows([9, 20], day=2))
    assert ids(db) == [*range(9), 20]


def test_a_late_row_that_fails_a_check_moves_nothing(db, s3):
    db.create(f"{TABLES['a key']}, check (qty > 0)")
    send(db, s3, "2025-12-01.csv", rows(range(10)))
    send(db, s3, "2025-12-05.csv", rows([20], day=2))
    send(db, s3, "2025-12-03.csv", rows([9], day=2, qty=0) + rows([20], day=2), max_rejected=1)
    assert ids(db) == [*range(10), 20]


class TestWithNoKey:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.create(KEYLESS)

    def test_a_rolling_window_may_restate_one_day_entirely(self, db, s3):
        settled = "".join(rows(range(20), day) for day in range(1, 7))
        send(db, s3, "ads_2025-12-07.csv", settled + rows(range(20), 7))
        send(db, s3, "ads_2025-12-08.csv", settled + rows(range(20), 7, qty=2))
        assert db.one("select sum(qty) from t") == 160

    def test_the_date_in_a_name_does_not_make_a_resend_another_senders(self, db, s3):
        db.run("alter table t add sent date")
        for day in (2, 3):
            send(db, s3, f"s_2025-12-0{day}.csv", rows(range(20)), pattern="s_{sent}.csv")
        assert db.run("select sent::text, count(*) from t group by 1") == [("2025-12-03", 20)]

    @pytest.mark.parametrize("names", [("leeds.csv", "york.csv"), ("leeds_2025-12-04.csv", "york_2025-12-03.csv")])
    def test_another_stores_file_is_refused_even_if_its_name_is_known_or_it_is_late(self, db, s3, names):
        send(db, s3, "leeds.csv", rows(range(20), day=1))
        send(db, s3, "york.csv", rows(range(20, 40), day=2))
        send(db, s3, names[0], rows(range(20), day=3))
        with pytest.raises(Refusal, match="tells the senders apart"):
            send(db, s3, names[1], rows(range(20, 40), day=3))

    def test_a_column_that_is_added_to_the_period_must_be_filled_in(self, db, s3):
        by_store = {"replace_by": ["day", "store"], "pattern": "{store}.csv"}
        send(db, s3, "leeds.csv", rows(range(20)))
        db.run("alter table t add store text")
        with pytest.raises(Refusal, match="rows with no store"):
            send(db, s3, "york.csv", rows(range(20, 40)), **by_store)
        db.run("update t set store = 'leeds'")
        send(db, s3, "leeds.csv", rows(range(1, 20)), **by_store)
        assert ids(db) == list(range(1, 40))

    def test_two_appended_files_of_one_day_do_not_replace_each_other_unasked(self, db, s3):
        for name, first in (("am.csv", 0), ("pm.csv", 20)):
            send(db, s3, name, rows(range(first, first + 20)), replace_by=None)
        with pytest.raises(Refusal, match="tells the senders apart"):
            s3.load(db, reload=True, **BY_DAY)
        assert ids(db) == list(range(40))

    def test_a_reload_that_reads_the_dates_another_way_leaves_no_rows_behind(self, db, s3):
        send(db, s3, "a.csv", "1,01/02/2025,1\n", date_order="mdy")
        s3.load(db, date_order="dmy", reload=True, **BY_DAY)
        assert db.rows("day::text") == [("2025-02-01",)]

    def test_an_undo_does_not_bring_back_a_row_that_was_deleted_by_hand(self, db, s3):
        send(db, s3, "1.csv", rows(range(4)))
        correction = send(db, s3, "2.csv", rows(range(5)))
        db.run("delete from t where id = 1")
        with pytest.raises(Refusal, match="by hand"):
            db.undo(correction)
