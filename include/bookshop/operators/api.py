"""The load from an API's pages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from bookshop.constants import API_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.api import BookshopApiHook
from bookshop.operators.incremental import BookshopIncrementalOperator, as_duration
from bookshop_ingest import ApiSettings, Feed, Options, Range, Warehouse, check_endpoint, parse_moment, source_name

if TYPE_CHECKING:
    from bookshop_ingest import ApiFeed, FeedRun, Receipt, Records, RunReport


class BookshopApiToWarehouseOperator(BookshopIncrementalOperator):
    """Merge every page of an endpoint into a table. Later runs read only what has changed.

    It also takes `since`, `lookback` and the others that `BookshopIncrementalOperator` explains, and those that all
    loads share, such as `columns` and `children`, which `BookshopLoadOperator` explains.

    :param endpoint: a path under the connection's base URL, with any query of its own (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param conn_id: the API's connection, whose extras hold its settings
    :param start: where a full read begins, as a date, a time, or a `timedelta` before now
    :param records: a function that takes a client, `since` and `until`, and yields the records in place of the pages
    :param api: settings that override the connection's extras for this endpoint. docs/apis.md lists them.
    """

    template_fields: Sequence[str] = ("endpoint", "since", "until", "table")

    def __init__(
        self,
        *,
        endpoint: str,
        conn_id: str = API_CONN_ID,
        start: str | date | timedelta | None = None,
        records: Records | None = None,
        api: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.conn_id = conn_id
        self.start = start
        self.records = records
        self.api = api
        self._unrendered_endpoint = str(endpoint)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self.endpoint.partition("?")[0] + (f" from {self.since}" if self.since else "")

    @cached_property
    def hook(self) -> BookshopApiHook:
        return BookshopApiHook(
            self.conn_id, api=self.api, warehouse_conn_id=self.warehouse_conn_id, timezone=self.timezone
        )

    def execute(self, context: Context) -> int:
        with self._running(context) as run:
            self._api_feed(run).load()
        return run.report.receipt.accepted

    def check(self, warehouse: Warehouse) -> None:
        check_endpoint(self.endpoint)
        ApiSettings().overridden(self.api or {})
        super().check(warehouse)

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        with task_errors():
            # Get any OAuth token first. Storing it needs the ledger's lock, which a dry run's transaction may hold.
            self.hook.client.auth.headers()
        return super().load_now(dry_run=dry_run)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        check_endpoint(self.endpoint)
        unrendered = source_name(self.conn_id, self._unrendered_endpoint)
        return Feed(self.conn_id, unrendered), source_name(self.conn_id, self.endpoint)

    def _details_for_links(self) -> dict[str, Any]:
        own = {"api_conn_id": self.conn_id, "console_url": (self.api or {}).get("console_url")}
        return super()._details_for_links() | own | {"endpoint": self.endpoint.partition("?")[0]}

    def _source_url(self, report: RunReport) -> str:
        return f"{self.hook.api.base_url.rstrip('/')}/{self.endpoint.lstrip('/')}"

    @property
    def _range(self) -> Range:
        start = (
            as_duration(self.start, "start") if isinstance(self.start, timedelta) else parse_moment(self.start, "start")
        )
        return replace(super()._range, start=start)

    def _api_feed(self, run: FeedRun) -> ApiFeed:
        from bookshop_ingest import ApiFeed

        return ApiFeed(run, self.hook.client, self.endpoint, self.records)

    def on_kill(self) -> None:
        super().on_kill()
        # Both are cached properties. Asking for one that the task has not used yet would read the connection.
        if "hook" in vars(self) and "client" in vars(self.hook):
            self.hook.client.cancelled.set()
