"""Files that cover several periods, or the same period again and again."""

import pytest

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question


@pytest.fixture(autouse=True)
def table(db):
    db.create("day date, store text, id integer, _load_id bigint")


def lines(days, store="leeds", year=2025):
    """:param days: the ids of each day's sales"""
    return "day,store,id\n" + "".join(f"{year}-12-{day:02},{store},{n}\n" for day, ids in days.items() for n in ids)


def send(db, s3, name, content, **options):
    s3.put(name, content)
    return s3.load(db, **{"replace_by": "day"} | options)


def asked(db, s3, name, content, **options):
    with pytest.raises(Doubt) as caught:
        send(db, s3, name, content, **options)
    return caught.value.question


def ids(db):
    return [number for (number,) in db.rows("id")]


WEEK = {day: [day] for day in range(1, 8)}
WITHOUT_THE_FOURTH = {day: [day] for day in (2, 3, 5, 6, 7, 8)}


def test_totals_to_date_replace_yesterdays_though_they_share_no_row(db, s3):
    for day in (1, 2, 3):
        send(db, s3, f"mtd_2025-12-0{day}.csv", lines({1: range(10 * day, 10 * day + 5)}))
    assert ids(db) == list(range(30, 35))


def test_a_second_store_that_shares_a_few_rows_is_asked_about(db, s3):
    send(db, s3, "leeds_2025-12-01.csv", lines({1: range(20)}, store=""))
    assert asked(db, s3, "york_2025-12-01.csv", lines({1: range(17, 37)}, store="")) is Question.OTHER_ROWS
    assert ids(db) == list(range(20))


def test_a_dated_file_that_comes_again_gives_up_the_days_that_it_no_longer_has(db, s3):
    send(db, s3, "sales_2025-12-02.csv", lines({2: range(8)}, year=2024))
    send(db, s3, "sales_2025-12-02.csv", lines({2: range(8)}))
    assert db.run("select day::text, count(*) from t group by 1") == [("2025-12-02", 8)]


def test_one_of_three_sales_may_be_voided(db, s3):
    send(db, s3, "sales_2025-12-02.csv", lines({2: range(3)}))
    send(db, s3, "sales_2025-12-02.csv", lines({2: range(2)}))
    assert ids(db) == [0, 1]


@pytest.mark.parametrize("is_late", [False, True], ids=["in order", "the older file comes late"])
@pytest.mark.parametrize("whole_range", [True, False])
def test_a_day_that_a_window_lacks_is_asked_about(db, s3, whole_range, is_late):
    files = [("w_2025-12-07.csv", lines(WEEK)), ("w_2025-12-08.csv", lines(WITHOUT_THE_FOURTH))]
    first, second = files[::-1] if is_late else files
    send(db, s3, *first)
    assert asked(db, s3, *second) is Question.GAP
    s3.load(db, replace_by="day", whole_range=whole_range)
    assert ids(db) == [day for day in range(1, 9) if day != 4 or not whole_range]


def test_a_range_is_whole_only_for_the_stores_that_the_file_has(db, s3):
    options = {"replace_by": ["day", "store"], "whole_range": True}
    send(db, s3, "york_2025-12-07.csv", lines({4: [40]}, store="york"), **options)
    send(db, s3, "leeds_2025-12-07.csv", lines(WEEK), **options)
    send(db, s3, "leeds_2025-12-08.csv", lines(WITHOUT_THE_FOURTH), **options)
    assert ids(db) == [1, 2, 3, 5, 6, 7, 8, 40]


def test_an_undone_file_stays_out_when_it_is_archived_under_another_name(db, s3):
    send(db, s3, "sales_2025-12-01.csv", lines({1: range(3)}))
    db.undo(send(db, s3, "sales_2025-12-02.csv", lines({2: range(3, 6)})).load_ids[0])
    s3.move("sales_2025-12-02.csv", "sales_2025-12-02_processed.csv")
    s3.load(db, replace_by="day")
    assert ids(db) == [0, 1, 2]


def test_appended_weeks_that_overlap_by_a_day_are_asked_about(db, s3):
    weeks = [lines({day: range(20 * day, 20 * day + 20) for day in range(start, start + 8)}) for start in (1, 8)]
    send(db, s3, "week_1.csv", weeks[0], replace_by=None)
    assert asked(db, s3, "week_2.csv", weeks[1], replace_by=None) is Question.OVERLAP
    s3.load(db, replace_by="day")
    assert ids(db) == list(range(20, 320))


def test_a_correction_replaces_its_own_rows_whatever_a_person_has_added_or_deleted(db, s3):
    options = {"replace_by": None, "on_change": "replace"}
    send(db, s3, "sales.csv", lines({1: range(5)}), **options)
    db.run("delete from t where id = 0; insert into t (id) values (99)")
    send(db, s3, "sales.csv", lines({1: range(10, 15)}), **options)
    assert ids(db) == [*range(10, 15), 99]
