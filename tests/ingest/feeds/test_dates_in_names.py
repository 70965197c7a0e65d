"""The date and the time in a file's name are read as those in a cell are."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bookshop_ingest.feeds.naming import read_name


def read(name, written_prefix="", zone="UTC"):
    return read_name(name, written_prefix=written_prefix, zone=ZoneInfo(zone), year_may_lead=False)


def dates_in(name, **given):
    return sorted({str(each) for each in read(name, **given).dates.values()})


@pytest.mark.parametrize(
    ("name", "dates"),
    [
        ("prices_2026-02-03.csv", ["2026-02-03"]),
        ("2026-02-01/prices_20260203.csv", ["2026-02-03"]),
        ("from_2026-02-01_to_2026-02-03.csv", ["2026-02-03"]),
        ("2026/02/03/prices.csv", ["2026-02-03"]),
        ("year=2026/month=2/day=3/part-0.parquet", ["2026-02-03"]),
        ("2026-02/03/prices.csv", ["2026-02-03"]),
        ("prices_30-11-2026.csv", ["2026-11-30"]),
        ("prices_11.30.2026.csv", ["2026-11-30"]),
        ("Prices 3 Dec 2026.xlsx", ["2026-12-03"]),
        ("prices_December_3rd_2026.csv", ["2026-12-03"]),
        ("prices_03-02-2026.csv", ["2026-02-03", "2026-03-02"]),
        ("prices-03-12-2025-09-15.csv", ["2025-03-12 09:15", "2025-12-03 09:15"]),
        ("stock_20261203T0915.csv", ["2026-12-03 09:15"]),
        ("stock_2026-12-03_09-15-00.csv.gz", ["2026-12-03 09:15"]),
        ("Stock 2026-12-03 at 9.15 PM.csv", ["2026-12-03 21:15"]),
        ("prices_2026-02.csv", []),
        ("prices_2026-02-30.csv", []),
        ("9780306406157.csv", []),
        ("stock_1772507700.csv", []),
    ],
)
def test_the_dates_that_a_name_may_have(name, dates):
    assert dates_in(name) == dates


def test_a_time_in_utc_is_moved_to_the_feeds_zone():
    assert dates_in("stock_20261203T031500Z.csv", zone="America/New_York") == ["2026-12-02 22:15"]


def test_a_date_that_is_written_in_the_prefix_is_not_the_files():
    assert dates_in("since_2020-01-01/stock.csv", written_prefix="since_2020-01-01/") == []
    assert dates_in("in/2020-01-01/stock.csv", written_prefix="in/{{ ds }}/") == ["2020-01-01"]


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)).map(lambda moment: moment.replace(microsecond=0)),
    st.sampled_from(["%Y-%m-%d_%H%M%S", "%Y%m%d%H%M%S", "%d-%m-%Y %H.%M.%S", "%m.%d.%Y_%H-%M-%S", "%d%b%Y_%H%M%S"]),
)
def test_a_moment_is_found_however_it_is_written_and_leaves_one_series(moment, spelling):
    reading = read(f"stock_{moment:{spelling}}_north.csv")
    assert moment in {each.moment for each in reading.dates.values()}
    assert reading.series == read("stock_2026-01-01_north.csv").series
