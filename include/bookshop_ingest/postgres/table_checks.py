"""The queries of the check operators, which run on any SQL connection."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any, TypeAlias

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.postgres.database import is_login_refused, sql_state
from bookshop_ingest.postgres.identifiers import quote, spellings

FirstRow: TypeAlias = Callable[[str], Any]

_NO_SUCH_TABLE = ("42P01", "3F000")
_NO_SUCH_COLUMN = ("42703", "42883")


def has_rows(first_row: FirstRow, table: str) -> bool:
    return bool(_select(first_row, "select 1", table, "limit 1"))


def count_day(first_row: FirstRow, table: str, date_column: str, day: date) -> int:
    column = quote(date_column)
    that_day = f"{column} >= '{day} 00:00:00+00' and {column} < '{day + timedelta(days=1)} 00:00:00+00'"
    is_date = f"extract(year from {column}) > 0"  # This fails for text, which would compare wrongly.
    [count] = _select(first_row, "select count(*)", table, f"where {that_day} and {is_date}")
    return int(count)


def _select(first_row: FirstRow, query: str, table: str, after: str) -> Any:
    for parts in spellings(table):
        try:
            return first_row(f"{query} from {quote(*parts)} {after}")
        except Exception as error:
            if is_login_refused(error):
                problem = f"Cannot read {table}, as the database refused the login; check the connection's settings"
                raise Refusal(problem, str(error)) from None
            if sql_state(error) in _NO_SUCH_COLUMN:
                raise Refusal(f"{table} has no such column of dates; check date_column=", str(error)) from None
            if sql_state(error) not in _NO_SUCH_TABLE:
                problem = f"Cannot read {table}; check that the database is up, and the connection's rights"
                raise Outage(problem, str(error)) from None
    raise Refusal(f"The table {table} does not exist; check its name, and that its load comes first")
