"""A whole list and another feed in one table."""

import pytest

from bookshop_ingest.common.errors import Doubt


@pytest.fixture(autouse=True)
def table(db):
    db.create("sku text primary key, price integer, stock integer, _load_id bigint")


def send(db, s3, name, column="price", options=None, **values):
    s3.put(name, f"sku,{column}\n" + "".join(f"{sku},{value}\n" for sku, value in values.items()))
    folder = name.partition("/")[0]
    return s3.load(db, f"{folder}/", snapshot=folder == "list", **options or {})


def test_a_list_loads_beside_a_newer_feed_of_other_columns(db, s3):
    send(db, s3, "stock/s_2025-12-02.csv", "stock", a=7, b=8)
    send(db, s3, "list/p_2025-12-01.csv", a=1, b=2)
    assert db.rows("sku, price, stock") == [("a", 1, 7), ("b", 2, 8)]


def test_sundays_list_loads_beneath_mondays_changes(db, s3):
    send(db, s3, "delta/d_2025-12-08.csv", a=9, new=9)
    send(db, s3, "list/p_2025-12-07.csv", a=1, b=2)
    assert db.rows("sku, price") == [("a", 9), ("b", 2), ("new", 9)]


@pytest.mark.parametrize(("delete_others", "left"), [(True, ["a"]), (False, ["a", "w0", "w1", "w2"])])
def test_a_weekly_list_that_lacks_the_other_feeds_rows_is_asked_about_once(db, s3, delete_others, left):
    send(db, s3, "delta/d_2025-12-01.csv", w0=1)
    with pytest.raises(Doubt, match="delete_others="):
        send(db, s3, "list/p_2025-12-02.csv", a=1)
    for week in (1, 2):
        send(db, s3, f"delta/d_2025-12-{week}1.csv", **{f"w{week}": 1})
        send(db, s3, f"list/p_2025-12-{week}2.csv", options={"delete_others": delete_others}, a=1)
    assert [sku for (sku,) in db.rows("sku")] == left


def test_a_list_deletes_its_own_rows_without_a_question(db, s3):
    send(db, s3, "list/p_2025-12-01.csv", a=1, b=1, c=1)
    send(db, s3, "delta/d_2025-12-02.csv", a=2)
    assert send(db, s3, "list/p_2025-12-03.csv", a=2, b=1).deleted == 1
