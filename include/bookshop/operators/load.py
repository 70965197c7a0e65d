"""What all loads share: their options, their run and their receipt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Asset, Context

from bookshop.constants import LOAD_FIELD, RECEIPT_XCOM, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.operators.options import documents_options, options_taken_by, takes_options
from bookshop.operators.table import BookshopTableOperator
from bookshop.tables import sql_folders, written_tables
from bookshop.task_context import push_xcom
from bookshop_ingest import Feed, LoadError, Options, Range, Scope, Task, Warehouse

if TYPE_CHECKING:
    from bookshop_ingest import Destination, FeedRun, Receipt, RunReport


@documents_options
class BookshopLoadOperator(BookshopTableOperator):
    """The base of the loads. Each returns the number of rows accepted.

    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    """

    _needs_primary_key: ClassVar[bool] = False
    timezone: str  # `takes_options` sets it, as it does every option. This line is for the type checker.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Keep the field by which the page knows a load, even in a subclass that lists its own template fields."""
        super().__init_subclass__(**kwargs)
        if LOAD_FIELD not in cls.template_fields:
            cls.template_fields = (*cls.template_fields, LOAD_FIELD)

    @takes_options(Scope.ALL)
    def __init__(self, *, warehouse_conn_id: str = WAREHOUSE_CONN_ID, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warehouse_conn_id = warehouse_conn_id
        # These are set once the task runs.
        self._report: RunReport | None = None
        self._warehouse: Warehouse | None = None
        self._is_dry_run = False
        self._is_run_by_hand = False

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the source, and each table with its columns and the number of rows written."""
        from bookshop import lineage

        if not (self._report and self._report.tables):
            return None
        return lineage.of_load(
            self._source_url(self._report), BookshopWarehouseHook(self.warehouse_conn_id), self._report
        )

    def _source_url(self, report: RunReport) -> str:
        return report.source

    @property
    def refusals(self) -> Mapping[str, str]:
        """The headline of each of this try's refusals, for alerts. The key is a digest of its delivery or range."""
        return self._report.refusals if self._report else {}

    @property
    def receipt_so_far(self) -> Receipt | None:
        """The sum of this try's loads, if it has had any, even if it has then failed."""
        return self._report.receipt if self._report and self._report.receipts else None

    @property
    def _range(self) -> Range:
        """The versions that the task asks of its source."""
        return Range()

    @property
    def _can_replace_whole(self) -> bool:
        """Whether a snapshot can do without a key."""
        return False

    @property
    def _path(self) -> str:
        """The pattern of its files' paths, which may fill columns."""
        return ""

    def _details_for_links(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}

    def given_options(self) -> Options:
        """The task's options, read from its attributes as they are now. A wrong one is refused."""
        return Options.of(self, options_taken_by(type(self)))

    def written_tables(self) -> list[str]:
        """The names of its table, its child tables and its history, as far as they are known before the task runs."""
        self.resolve_template_files()
        return written_tables(self._target, self.given_options(), sql_folders(self.get_dag()))

    def check(self, warehouse: Warehouse) -> None:
        """Refuse options that do not fit each other or the table, without connecting to the source.

        :param warehouse: an empty warehouse to try the table in
        """
        from bookshop_ingest import Destination, check_feed

        folders = sql_folders(self.get_dag())
        destination = Destination(warehouse, self._target, self.given_options(), is_dry_run=True, folders=folders)
        check_feed(
            destination, needs_key=self._needs_primary_key, can_replace_whole=self._can_replace_whole, path=self._path
        )

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        """Run outside Airflow, once the templates have been rendered."""
        self._is_dry_run, self._is_run_by_hand = dry_run, True
        self.execute({})
        assert self._report
        return self._report.receipt

    def _destination(self, options: Options, context: Context) -> Destination:
        hook = BookshopWarehouseHook(self.warehouse_conn_id)
        destination = hook.destination(self._target, options, context, self.get_dag())
        # By the task's id, `status` can tell an edited entry from a second one.
        task = Task(task_id=self.task_id) if self._is_run_by_hand else destination.task
        return replace(destination, task=task, is_dry_run=self._is_dry_run)

    def _options(self) -> Options:
        """The options for a run, with anything that they need from a connection."""
        return self.given_options()

    def _feed(self, options: Options) -> tuple[Feed, str]:
        """Return the feed, which is identified by its unrendered templates, and the source that this run reads."""
        raise NotImplementedError

    @contextmanager
    def _running(self, context: Context) -> Iterator[FeedRun]:
        """Open a run of the feed, and report what it has loaded when it ends, even if it fails partway."""
        from bookshop_ingest import RunReport, open_run

        with task_errors():
            self._push_target_for_links(context)
            options = self._options()
            destination = self._destination(options, context)
            feed, source = self._feed(options)
            report = RunReport(source)
            self._report, self._warehouse = report, destination.warehouse
            try:
                with open_run(destination, feed, report, asked=self._range) as run:
                    yield run
            except LoadError:
                if report.receipts:
                    self._publish(context, report)
                raise
            if not report.is_left_open:
                self._publish(context, report)

    def _publish(self, context: Context, report: RunReport) -> None:
        self.log.info("%s", report.receipt_for_log)
        receipt = report.receipt
        push_xcom(context, RECEIPT_XCOM, receipt.as_dict())
        for outlet in self.outlets:
            if isinstance(outlet, Asset) and "outlet_events" in (context or {}):
                context["outlet_events"][outlet].extra.update(receipt.as_dict())

    def on_kill(self) -> None:
        if self._warehouse:
            self._warehouse.cancel()
