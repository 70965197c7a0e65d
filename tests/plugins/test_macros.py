from datetime import UTC, date, datetime, timedelta

import pytest

from bookshop_plugins.macros import days_since_release, fiscal_quarter, partition_path


@pytest.mark.parametrize(
    "day", [date(2026, 3, 5), datetime(2026, 3, 5, 23, 59), "2026-03-05", "2026-03-05T23:00:00-08:00"]
)
def test_each_macro_takes_dates_datetimes_and_iso_text(day):
    assert (days_since_release("2026-02-28", day), days_since_release(day, "2026-03-01")) == (5, -4)
    assert fiscal_quarter(day) == "Q1"
    assert partition_path("s3://bucket/sales/", day) == "s3://bucket/sales/year=2026/month=03/day=05"


def test_days_count_to_today_by_default():
    assert days_since_release(datetime.now(UTC) - timedelta(days=3)) == 3


def test_a_fiscal_year_starts_in_any_month():
    assert "".join(fiscal_quarter(date(2026, month, 1), 4)[1] for month in range(1, 13)) == "444111222333"
    with pytest.raises(ValueError, match="1 to 12"):
        fiscal_quarter("2026-01-01", 13)


def test_a_missing_date_says_why():
    with pytest.raises(TypeError, match="manual run"):
        fiscal_quarter(None)


def test_the_macros_are_in_templates():
    from airflow.sdk.execution_time import macros
    from airflow.sdk.plugins_manager import integrate_macros_plugins
    from jinja2 import Template

    integrate_macros_plugins()
    assert Template("{{ macros.bookshop.fiscal_quarter('2026-12-01') }}").render(macros=macros) == "Q4"
