"""What all loads share: their options, their run and their receipt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from airflow.sdk import (
    Asset,
    Context,
)

from bookshop.constants import RECEIPT_XCOM, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.operators.table import BookshopTableOperator
from bookshop.tables import sql_folders, written_tables
from bookshop.task_context import push_xcom
from bookshop_ingest.common.errors import LoadError
from bookshop_ingest.common.options import Options
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.postgres.database import Warehouse

if TYPE_CHECKING:
    from bookshop_ingest.common.receipt import Receipt
    from bookshop_ingest.load.run import Destination, FeedRun


class BookshopLoadOperator(BookshopTableOperator):
    """The base of the loads. Each returns the number of rows accepted.

    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    :param columns: maps the source's names to columns, as in `{"Qty": "quantity"}`. A name mapped to None is dropped.
    :param version_column: the column whose highest value wins when a key comes again. By default it is `updated_at`,
        if the table has that. False means that the later load always wins.
    :param max_rejected: how many rows may be rejected before the whole delivery is refused: a count, or a share below 1
    :param null_values: texts that stand for no value, such as "n/a", in any column and any letter case
    :param decimal: the decimal mark, "." or ",", for when the values leave it in doubt
    :param date_order: "dmy", "mdy" or "ymd", for when the values leave it in doubt
    :param timezone: the zone of times that state none
    :param reload: read the whole endpoint, or load files that are loaded already
    :param children: maps each list in the records to a child table, as in `{"lines": "load_order_lines.sql"}`
    :param deleted_path: a JMESPath that is true for a record that stands for a deletion
    :param snapshot: True deletes the rows that the newest file, or an API's full read, lacks. "folder" takes the
        files of the newest folder as one snapshot.
    :param history: keep each state of each row in `<table>_history`, with `_valid_from` and `_valid_to`
    :param max_deleted: the share of its rows that a table may lose to a snapshot, or a period or a file to its
        correction. Above 1, it is their count.
    :param expect_every: fail the task if nothing has come for this long
    :param min_rows: refuse a file or a full read with fewer rows: a count or, below 1, a share of the usual size
    """

    _needs_primary_key: ClassVar[bool] = False

    def __init__(
        self,
        *,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        columns: Mapping[str, str | None] | None = None,
        version_column: str | Literal[False] | None = None,
        max_rejected: float = Options.max_rejected,
        null_values: Sequence[str] = (),
        decimal: str | None = None,
        date_order: str | None = None,
        timezone: str = Options.timezone,
        reload: bool = False,
        children: Mapping[str, str] | None = None,
        deleted_path: str | None = None,
        snapshot: bool | Literal["folder"] = False,
        history: bool = False,
        max_deleted: float = Options.max_deleted,
        expect_every: timedelta | None = None,
        min_rows: float = Options.min_rows,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.warehouse_conn_id = warehouse_conn_id
        self.columns = columns
        self.version_column = version_column
        self.max_rejected = max_rejected
        self.null_values = null_values
        self.decimal = decimal
        self.date_order = date_order
        self.timezone = timezone
        self.reload = reload
        self.children = children
        self.deleted_path = deleted_path
        self.snapshot = snapshot
        self.history = history
        self.max_deleted = max_deleted
        self.expect_every = expect_every
        self.min_rows = min_rows
        self._run: FeedRun | None = None
        self._is_dry_run = False

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the source, and each table with its columns and the number of rows written."""
        from bookshop import lineage

        if not (self._run and hasattr(self._run, "table")):
            return None
        return lineage.of_load(self._source_url(self._run), BookshopWarehouseHook(self.warehouse_conn_id), self._run)

    def _source_url(self, run: FeedRun) -> str:
        return run.source

    @property
    def refusals(self) -> Mapping[str, str]:
        """The headline of each of this try's refusals, for alerts. The key is a digest of its delivery or range."""
        return self._run.refusals if self._run else {}

    @property
    def _is_routine(self) -> bool:
        """Whether the task reads everything that is new. A backfill, which reads a given range, does not."""
        return True

    def _details_for_links(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}

    def written_tables(self) -> list[str]:
        """The names of its table, its child tables and its history, as far as they are known before the task runs."""
        self.resolve_template_files()
        return written_tables(self._target, Options.of(self), sql_folders(self.get_dag()))

    def check(self, warehouse: Warehouse) -> None:
        """Refuse options that do not fit each other or the table, without connecting to the source.

        :param warehouse: an empty warehouse to try the table in
        """
        from bookshop_ingest.feeds.checking import check_feed
        from bookshop_ingest.load.run import Destination

        folders = sql_folders(self.get_dag())
        destination = Destination(warehouse, self._target, Options.of(self), is_dry_run=True, folders=folders)
        check_feed(destination, needs_key=self._needs_primary_key)

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        """Run outside Airflow, once the templates have been rendered."""
        self._is_dry_run = dry_run
        self.execute({})
        assert self._run
        return self._run.receipt

    def _destination(self, options: Options, context: Context) -> Destination:
        hook = BookshopWarehouseHook(self.warehouse_conn_id)
        return replace(hook.destination(self._target, options, context, self.get_dag()), is_dry_run=self._is_dry_run)

    def _options(self) -> Options:
        return Options.of(self)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        """Return the feed, which is identified by its unrendered templates, and the source that this run reads."""
        raise NotImplementedError

    @contextmanager
    def _running(self, context: Context) -> Iterator[FeedRun]:
        """Open a run of the feed, and report what it has loaded when it ends, even if it fails partway."""
        from bookshop_ingest.load.run import FeedRun

        with task_errors():
            self._push_target_for_links(context)
            options = self._options()
            destination = self._destination(options, context)
            run = self._run = FeedRun(destination, *self._feed(options), is_whole=self._is_routine)
            try:
                with run.recorded():
                    yield run
            except LoadError:
                if run.receipts:
                    self._report(context, run)
                raise
            if not run.is_deferred:
                self._report(context, run)

    def _report(self, context: Context, run: FeedRun) -> None:
        self.log.info("%s", run.receipt_for_log)
        receipt = run.receipt
        push_xcom(context, RECEIPT_XCOM, receipt.as_dict())
        for outlet in self.outlets:
            if isinstance(outlet, Asset) and "outlet_events" in (context or {}):
                context["outlet_events"][outlet].extra.update(receipt.as_dict())

    def on_kill(self) -> None:
        if self._run:
            self._run.warehouse.cancel()
