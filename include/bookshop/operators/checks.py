"""The checks on a table's rows."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

from airflow.sdk import BaseHook, Context

from bookshop.constants import WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.operators.table import BookshopTableOperator
from bookshop_ingest import FirstRow, Refusal, count_day, has_rows, parse_moment, table_name


class BookshopCheckOperator(BookshopTableOperator):
    """The base of the checks, which take any SQL connection.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    def __init__(self, *, conn_id: str = WAREHOUSE_CONN_ID, redshift_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.redshift_conn_id = redshift_conn_id
        self._findings: dict[str, Any] = {}

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the table and what the check found."""
        from bookshop import lineage

        return lineage.of_check(self._sql_hook(), table_name(self._target), **self._findings)

    def _sql_hook(self) -> Any:
        return BaseHook.get_connection(self._sql_conn_id).get_hook()

    @property
    def _sql_conn_id(self) -> str:
        return self.redshift_conn_id or self.conn_id

    def _details_for_links(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self._sql_conn_id}

    def _prepare_query(self, context: Context) -> tuple[FirstRow, str]:
        """Push the target for the task's links, and return a function that runs a query, and the table's name."""
        self._push_target_for_links(context)
        return self._sql_hook().get_first, table_name(self._target)


class HasRowsOperator(BookshopCheckOperator):
    """Fail if a table is empty.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    def execute(self, context: Context) -> None:
        with task_errors():
            first_row, name = self._prepare_query(context)
            self._findings["has_rows"] = has_rows(first_row, name)
            if not self._findings["has_rows"]:
                raise Refusal(f"{name} has no rows; see the receipt of its load")
        self.log.info("%s has rows", name)


class CountRowsOperator(BookshopCheckOperator):
    """Return how many rows a table has for one day.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param day: the day to count, as a date or as ISO text (templated)
    :param date_column: the column that holds each row's day. If it holds times, the day is in UTC.
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    template_fields: Sequence[str] = ("table", "day")

    def __init__(self, *, day: str | date, date_column: str = "order_date", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.date_column = date_column

    def execute(self, context: Context) -> int:
        with task_errors():
            if (moment := parse_moment(self.day, "day")) is None:
                raise Refusal("day= is empty; for a run with no logical date, use {{ dag_run.run_after | ds }}")
            first_row, name = self._prepare_query(context)
            count = count_day(first_row, name, self.date_column, moment.date())
        self._findings["rows"] = count
        self.log.info("%s has %d rows for %s", name, count, moment.date())
        return count
