"""Which of two files is the newer: by dates and times in a series, by numbers, or by a declaration."""

from datetime import UTC, date, datetime, timedelta

import pytest

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.planning import identity


@pytest.fixture(autouse=True)
def table(db):
    db.create("sku text primary key, price integer, _load_id bigint")


def price(value, sku="a"):
    return f"sku,price\n{sku},{value}\n"


def question_of(run):
    with pytest.raises(Doubt) as caught:
        run()
    return caught.value.question


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize(
    ("newer", "older"),
    [
        ("p_01-12-2025.csv", "p_30-11-2025.csv"),
        ("p_12-01-2025.csv", "p_11-30-2025.csv"),
        ("p 1 Dec 2025.csv", "p 30 Nov 2025.csv"),
        ("p_2025-12-01_1400.csv", "p_2025-12-01_0900.csv"),
    ],
)
def test_dates_in_a_series_decide_without_a_question(db, s3, newer, older, snapshot):
    s3.put(newer, price(2))
    s3.put(older, price(1))
    s3.load(db, snapshot=snapshot)
    assert db.rows("price") == [(2,)]


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize(("order_by", "result"), [("name", 2), ("arrival", 1)])
@pytest.mark.parametrize(
    ("newer", "older"), [("delta_10.csv", "delta_9.csv"), ("p_2025-12-01-v2.csv", "p_2025-12-01.csv")]
)
def test_names_that_dispute_the_uploads_are_asked_about(db, s3, newer, older, order_by, result, snapshot):
    s3.put(newer, price(2))
    s3.put(older, price(1))
    assert question_of(lambda: s3.load(db, snapshot=snapshot)) is Question.ORDER
    s3.load(db, order_by=order_by, snapshot=snapshot)
    assert db.rows("price") == [(result,)]


def test_numbers_that_are_stores_ask_nothing_if_the_files_share_no_key(db, s3):
    s3.put("store_10.csv", price(2, "a"))
    s3.put("store_9.csv", price(1, "b"))
    assert s3.load(db).inserted == 2


def test_a_later_date_is_a_new_delivery_even_with_earlier_prices(db, s3):
    for day, value in [(27, 5), (28, 4), (29, 5)]:
        s3.put(f"p_{day}-11-2025.csv", price(value))
        s3.load(db)
    assert db.rows("price") == [(5,)]


def test_an_epoch_that_returns_to_earlier_prices_is_asked_about_once(db, s3):
    for number, value in enumerate([5, 4, 5]):
        s3.put(f"p_{1764500000 + 86400 * number}.csv", price(value))
    assert question_of(lambda: s3.load(db)) is Question.REPEAT
    s3.load(db, on_repeat="load")
    assert db.rows("price") == [(5,)]


def test_a_snapshot_with_last_year_in_its_name_is_refused_and_can_be_accepted(db, s3):
    s3.put("p_2025-12-31.csv", price(1))
    s3.load(db, snapshot=True)
    s3.put("p_2025-01-02.csv", price(2))
    with pytest.raises(Doubt, match="passed over for its older date") as caught:
        s3.load(db, snapshot=True)
    db.accept(caught.value.load_id)
    s3.load(db, snapshot=True)
    assert db.rows("price") == [(2,)]


def test_a_file_that_is_named_for_monday_can_be_accepted_on_friday(db, s3):
    s3.put("p_2026-01-05.csv", price(1), datetime(2026, 1, 2, tzinfo=UTC))
    with pytest.raises(Doubt, match="valid_from") as caught:
        s3.load(db)
    db.accept(caught.value.load_id)
    assert s3.load(db).inserted == 1


def test_a_date_that_is_written_in_the_prefix_gives_no_file_its_place(db, s3):
    s3.put("until_2099-01-01/p.csv", price(1))
    assert s3.load(db, "until_2099-01-01/").inserted == 1


class TestAListThatIsSentAhead:
    AHEAD = f"p_{date.today() + timedelta(days=30)}.csv"

    @pytest.fixture(autouse=True, params=[False, True], ids=["changes", "snapshot"])
    def load(self, request, db, s3, table):
        s3.put("p_2025-12-01.csv", price(1))
        s3.put(self.AHEAD, price(3))
        return lambda: s3.load(db, order_by="valid_from", snapshot=request.param)

    def test_it_waits_while_lists_for_earlier_days_load(self, db, s3, load):
        assert "waits for its day" in str(load())
        assert db.rows("price") == [(1,)]
        s3.put("p_2026-01-20.csv", price(2))  # It too was sent ahead, and its day has come.
        load()
        assert db.rows("price") == [(2,)]

    def test_one_that_goes_before_its_day_is_reported_until_it_is_set_aside(self, db, s3, load):
        load()
        s3.delete(self.AHEAD)
        with pytest.raises(Refusal, match=r"was waiting for its day.*has gone") as caught:
            load()
        db.accept(caught.value.load_id, skip=True)
        assert load().load_ids == ()

    def test_one_that_is_corrected_before_its_day_goes_on_waiting(self, db, s3, load):
        load()
        s3.put(self.AHEAD, price(4))
        assert "waits for its day" in str(load())
        assert db.rows("price") == [(1,)]


def test_the_work_for_each_moved_file_does_not_grow_with_their_number(db, s3, monkeypatch):
    days = [date(2025, 1, 1) + timedelta(days=number) for number in range(60)]
    for number, day in enumerate(days):
        s3.put(f"in/{day}/sales.csv", price(number))
    s3.load(db)
    for day in days:
        s3.move(f"in/{day}/sales.csv", f"archive/{day}/sales.csv")
    calls, folder_series = [], identity.folder_series
    monkeypatch.setattr(identity, "folder_series", lambda name: calls.append(name) or folder_series(name))
    assert s3.load(db).load_ids == ()
    assert len(calls) < 20 * len(days)
