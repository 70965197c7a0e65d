"""The load from another database."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Final

from airflow.sdk import Context

from bookshop.hooks.databases import source_database
from bookshop.operators.incremental import BookshopIncrementalOperator
from bookshop_ingest import Feed, Options, Range, Selection

if TYPE_CHECKING:
    from bookshop_ingest import RunReport

# This default reads as often as `timedelta()` does, but asks first if the source is large.
EVERY_RUN: Final[Any] = "every run"


class BookshopSqlToWarehouseOperator(BookshopIncrementalOperator):
    """Merge a table or a query of another database into a table. By default, each run reads all of it.

    It also takes `since`, `lookback` and the others that `BookshopIncrementalOperator` explains, and those that all
    loads share, which `BookshopLoadOperator` explains.

    :param conn_id: any of Airflow's SQL connections
    :param source: a table or a view there, such as "shop.items" (templated)
    :param query: a select, in place of `source` (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param full_read_every: how often to read everything. Between full reads, only the rows past the watermark are
        read, and with None only those ever are.
    """

    template_fields: Sequence[str] = ("source", "query", "since", "until", "table")
    template_fields_renderers: ClassVar[dict[str, str]] = {"table": "sql", "query": "sql"}

    def __init__(
        self,
        *,
        conn_id: str,
        source: str | None = None,
        query: str | None = None,
        full_read_every: timedelta | None = EVERY_RUN,
        **kwargs: Any,
    ) -> None:
        super().__init__(full_read_every=full_read_every, **kwargs)
        self.conn_id = conn_id
        self.source = source
        self.query = query
        self._unrendered = source and str(source), query and str(query)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self._selection.name + (f" from {self.since}" if self.since else "")

    def execute(self, context: Context) -> int:
        from bookshop_ingest import DatabaseFeed

        with self._running(context) as run:
            DatabaseFeed(run, source_database(self.conn_id), self._selection).load()
        return run.report.receipt.accepted

    @property
    def _range(self) -> Range:
        if self.full_read_every != EVERY_RUN:
            return super()._range
        return replace(self._range_with(timedelta()), asks_if_large=True)

    @property
    def _can_replace_whole(self) -> bool:
        return self._range.full_read_every == timedelta()

    @property
    def _selection(self) -> Selection:
        return Selection(self.source, self.query)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        unrendered = Selection(*self._unrendered)
        return Feed(self.conn_id, f"{self.conn_id}:{unrendered.name}"), f"{self.conn_id}:{self._selection.name}"

    def _source_url(self, report: RunReport) -> str:
        return self._selection.url_at(source_database(self.conn_id).address)
