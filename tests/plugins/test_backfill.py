from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookshop_ingest.common.errors import Refusal
from bookshop_plugins.backfill import checked_days, month_slices


@given(st.dates(date(1990, 1, 1), date(2030, 1, 1)), st.integers(0, 800))
def test_slices_cover_the_days_once_with_one_for_each_month(first, more_days):
    days = [first + timedelta(days=n) for n in range(more_days + 1)]
    slices = month_slices(first, days[-1])
    assert (slices[0]["since"], slices[-1]["until"]) == (str(first), str(days[-1] + timedelta(days=1)))
    assert all(
        earlier["until"] == later["since"] and later["since"][-2:] == "01" for earlier, later in pairwise(slices)
    )
    assert len(slices) == len({(day.year, day.month) for day in days})


def test_a_range_may_be_one_day_and_ends_today_at_the_latest():
    assert checked_days({"start": "2026-01-31"}) == (date(2026, 1, 31), date(2026, 1, 31))
    assert checked_days({"end": "9999-12-31"}) == (date(2026, 1, 1), datetime.now(UTC).date())


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        ("2026-01-02", "2026-01-01", "is before the first"),
        ("9999-12-01", "9999-12-31", "has not begun"),
        ("0026-01-01", "2026-01-31", "limit of 50 years"),
    ],
)
def test_a_range_that_can_only_be_a_slip_is_refused(start, end, cause):
    with pytest.raises(Refusal, match=cause):
        checked_days({"start": start, "end": end})
