"""How feeds stand: which are in use, and which of their problems are open."""

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger import status
from bookshop_ingest.ledger.entries import Task
from tests.support.shop import ITEMS, item


def states(db):
    with db.connect() as connection:
        return {feed.source.split("/")[-2]: feed.state for feed in status.of_feeds(connection)}


@pytest.mark.parametrize(("successor", "left"), [("b", {"a": "refused"}), ("c", {})])
def test_a_feed_is_left_behind_only_if_its_mapped_index_passed_to_a_new_one(db, s3, successor, left):
    def task(run_id, index):
        return Task(dag_id="shop", run_id=run_id, task_id="load", map_index=index, try_number=1)

    db.create("id integer primary key")
    for folder, content in {"a": "id\nx\n", "b": "id\n1\n", "c": "id\n2\n"}.items():
        s3.put(f"{folder}/1.csv", content)
    with pytest.raises(Refusal):
        s3.load(db, "a/", task=task("first", 0))
    s3.load(db, "b/", task=task("first", 1))

    s3.load(db, f"{successor}/", task=task("second", 0))
    assert states(db) == {"b": "healthy", successor: "healthy"} | left


def by_source(db):
    with db.connect() as connection:
        return {feed.source: feed.state for feed in status.of_feeds(connection)}


MARCH, MAY = {"since": "2026-03-01", "until": "2026-04-01"}, {"since": "2026-05-01", "until": "2026-06-01"}
IN_MARCH, IN_MAY = 70 * 24, 130 * 24


@pytest.mark.parametrize(
    ("later", "state"),
    [
        (MAY, "refused"),
        ({"since": "2026-03-02", "until": "2026-04-01"}, "refused"),
        (MARCH, "healthy"),
        ({"since": "2026-02-01"}, "healthy"),
        ({}, "healthy"),
    ],
)
def test_a_refused_range_is_open_until_a_read_has_covered_it(db, shop, later, state):
    db.create(ITEMS)
    shop.stock([item(IN_MARCH, "x"), item(IN_MAY)])
    with pytest.raises(Refusal):
        shop.load(db, **MARCH)
    shop.stock([item(IN_MARCH), item(IN_MAY)])
    shop.load(db, **later)
    assert by_source(db) == {"shop:items": state}


def test_a_nightly_read_and_a_backfill_leave_each_others_refusals_open(db, shop):
    def open_problems():
        return db.run(
            "select load_id from bookshop_meta.loads where outcome = 'refused' and ended_by is null order by 1"
        )

    db.create(ITEMS)
    shop.stock([item(IN_MAY)])
    shop.load(db)
    shop.stock([item(IN_MARCH, "x"), item(IN_MAY), item(IN_MAY + 40 * 24, "x")])
    for asked in (MARCH, {}):
        with pytest.raises(Refusal):
            shop.load(db, **asked)
    shop.load(db, **MAY)
    [(march,), _] = open_problems()
    shop.stock([item(IN_MARCH, "x"), item(IN_MAY), item(IN_MAY + 40 * 24)])
    shop.load(db)
    assert open_problems() == [(march,)]
    db.accept(march, skip=True, by="someone")
    assert (open_problems(), by_source(db)) == ([], {"shop:items": "healthy"})
    assert db.one("select decided_by from bookshop_meta.loads where load_id = %s", [march]) == "someone"


def test_each_days_folder_of_a_templated_feed_keeps_its_own_refusal(db, s3):
    db.create("id integer primary key")
    s3.put("one/1.csv", "id\nx\n"), s3.put("two/1.csv", "id\n2\n")
    written = s3.prefix + "{{ ds }}/"
    with pytest.raises(Refusal) as refused:
        s3.load(db, "one/", written=written)
    s3.load(db, "two/", written=written)
    assert states(db) == {"one": "refused", "two": "healthy"}
    db.accept(refused.value.load_id, skip=True)
    assert states(db) == {"two": "healthy"}


def test_a_feed_whose_last_refusal_was_set_aside_needs_no_attention(db, s3):
    db.create("id integer primary key")
    s3.put("a/1.csv", "id\nx\n")
    with pytest.raises(Refusal) as refused:
        s3.load(db, "a/")
    db.accept(refused.value.load_id, skip=True)
    assert states(db) == {"a": "set aside"}
