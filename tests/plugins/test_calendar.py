from datetime import date
from itertools import islice, pairwise

import pendulum
import pytest
from airflow.exceptions import AirflowTimetableInvalid
from airflow.timetables.base import TimeRestriction
from hypothesis import given, settings
from hypothesis import strategies as st

from bookshop_plugins.calendar import BookshopTradingCalendar

LONDON = BookshopTradingCalendar(at="01:30", timezone="Europe/London", closed=["Sun"], country="GB-ENG")


def intervals(calendar, earliest, latest=None, *, catchup=True, last=None):
    restriction = TimeRestriction(pendulum.parse(earliest), latest and pendulum.parse(latest), catchup)
    while info := calendar.next_dagrun_info(last_automated_data_interval=last, restriction=restriction):
        assert info.run_after == info.data_interval.end
        yield (last := info.data_interval)


def ends(found, count):
    return [f"{interval.end:%m-%d %H:%M}" for interval in islice(found, count)]


def test_the_run_after_a_closure_covers_the_closed_days():
    assert ends(intervals(LONDON, "2026-12-23"), 3) == ["12-24 01:30", "12-29 01:30", "12-30 01:30"]


def test_a_time_that_a_clock_change_skips_or_repeats_runs_once():
    daily = BookshopTradingCalendar(at="01:30", timezone="Europe/London")
    assert ends(intervals(daily, "2026-03-27"), 3) == ["03-28 01:30", "03-29 01:30", "03-30 00:30"]
    assert ends(intervals(daily, "2026-10-23"), 3) == ["10-24 00:30", "10-25 00:30", "10-26 01:30"]


def test_without_catchup_only_the_last_interval_runs(monkeypatch):
    [long_ago] = islice(intervals(LONDON, "2026-01-05"), 1)
    monkeypatch.setattr(pendulum, "now", lambda zone: pendulum.parse("2026-12-28T12:00:00"))
    for last in (None, long_ago):
        assert ends(intervals(LONDON, "2026-01-01", catchup=False, last=last), 2) == ["12-24 01:30", "12-29 01:30"]
    assert ends(intervals(LONDON, "2027-01-05", catchup=False), 1) == ["01-06 01:30"]


def test_nothing_starts_after_the_end_date():
    assert ends(intervals(LONDON, "2026-01-05", "2026-01-07"), 9) == ["01-06 01:30", "01-07 01:30"]


def test_a_changed_calendar_leaves_no_gap():
    [last] = islice(intervals(LONDON, "2026-01-05"), 1)
    assert next(intervals(BookshopTradingCalendar(at="05:00"), "2026-01-01", last=last)).start == last.end


@settings(max_examples=60)
@given(
    st.times().map(lambda at: at.replace(second=0, microsecond=0, fold=0)),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati"]),
    st.sets(st.integers(0, 6), max_size=6),
    st.dates(date(2020, 1, 1), date(2040, 1, 1)),
)
def test_intervals_leave_no_gap_or_overlap_and_a_manual_run_gets_the_last_one(at, zone, closed, day):
    stored = BookshopTradingCalendar(at=at, timezone=zone, closed=closed, country="US").serialize()
    calendar = BookshopTradingCalendar.deserialize(stored)
    for before, after in pairwise(islice(intervals(calendar, day.isoformat()), 200)):
        assert before.start < before.end == after.start
        assert after.end.in_timezone(zone).weekday() not in closed
        for moment in (before.end, after.end.subtract(seconds=1)):
            assert calendar.infer_manual_data_interval(run_after=moment) == before


@pytest.mark.parametrize(
    "wrong", [{"at": "2am"}, {"timezone": "Mars"}, {"closed": ["caturday"]}, {"closed": range(7)}, {"country": "XX"}]
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(AirflowTimetableInvalid, match=f"{next(iter(wrong))}="):
        BookshopTradingCalendar(**wrong).validate()


@pytest.mark.parametrize(
    ("now", "first"), [("2027-01-05T12:00:00", "01-06 01:30"), ("2027-01-05T01:31", "01-05 01:30")]
)
def test_a_new_dag_with_no_start_date_waits_for_its_next_run_time(monkeypatch, now, first):
    monkeypatch.setattr(pendulum, "now", lambda zone: pendulum.parse(now))
    info = LONDON.next_dagrun_info(last_automated_data_interval=None, restriction=TimeRestriction(None, None, False))
    assert f"{info.run_after:%m-%d %H:%M}" == first
