"""The mirror of another database's schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, AssetAlias, BaseOperator, Context

from bookshop.constants import LOAD_FIELD, RECEIPT_XCOM, TARGET_XCOM, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.databases import source_database
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.tables import mirrored_tables
from bookshop.task_context import ledger_task, push_xcom
from bookshop_ingest import Mirror, Selection

if TYPE_CHECKING:
    from bookshop_ingest import MirrorRun, Receipt


class BookshopMirrorOperator(BaseOperator):
    """Make a schema of the warehouse equal to one of PostgreSQL, MySQL or MariaDB, and return the number of rows read.

    All the tables are read at one moment. One that is refused fails the task, but the others still load.

    :param conn_id: the connection to the source
    :param schema: the source's schema, which for MySQL is a database
    :param into: the warehouse's schema, which is made if need be
    :param tables: names or shell patterns of the tables to mirror
    :param skip: names or shell patterns of the tables to leave out
    :param columns: by `table.column`, None for a column that is never to be read, or else its name in the warehouse
    :param history: names or shell patterns of the tables that keep each state of each row in `<table>_history`
    :param personal: each `table.column` that an erasure is to blank, while it keeps the rest of the row
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    """

    template_fields: Sequence[str] = (LOAD_FIELD,)

    def __init__(
        self,
        *,
        conn_id: str,
        schema: str,
        into: str,
        tables: Sequence[str] = ("*",),
        skip: Sequence[str] = (),
        columns: Mapping[str, str | None] | None = None,
        history: Sequence[str] = (),
        personal: Sequence[str] = (),
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.schema = schema
        self.into = into
        self.tables = tables
        self.skip = skip
        self.columns = columns
        self.history = history
        self.personal = personal
        self.warehouse_conn_id = warehouse_conn_id
        # These are set once the task runs.
        self._run: MirrorRun | None = None
        self._is_dry_run = False

    @property
    def mirror(self) -> Mirror:
        """What the task is to copy. A wrong argument is refused."""
        return Mirror.given_in(vars(self))

    @property
    def refusals(self) -> Mapping[str, str]:
        """The headline of each table's refusal in this try, for alerts."""
        return self._run.refusals if self._run else {}

    @property
    def receipt_so_far(self) -> Receipt | None:
        """The sum of the tables that have loaded in this try, if any have, even if it has then failed."""
        return self._run.receipt if self._run and self._run.reports else None

    def written_tables(self) -> list[str]:
        """The names of its tables and their histories, as far as they are known before the task runs."""
        return mirrored_tables(self.mirror)

    def execute(self, context: Context) -> int:
        from bookshop_ingest import MirrorRun

        with task_errors():
            push_xcom(context, TARGET_XCOM, {"warehouse_conn_id": self.warehouse_conn_id})
            warehouse = BookshopWarehouseHook(self.warehouse_conn_id).warehouse
            self._run = run = MirrorRun(self.mirror, warehouse, ledger_task(context), self._is_dry_run)
            try:
                run.load(source_database(self.conn_id))
            finally:
                if run.reports:
                    push_xcom(context, RECEIPT_XCOM, run.receipt.as_dict())
        if "outlet_events" in (context or {}):
            self._emit_assets(context["outlet_events"], run)
        return run.receipt.accepted

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        """Run outside Airflow."""
        self._is_dry_run = dry_run
        self.execute({})
        assert self._run
        return self._run.receipt

    def on_kill(self) -> None:
        if self._run:
            self._run.warehouse.cancel()

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage each source table, and each table with its columns and the number of rows written."""
        from bookshop import lineage

        if not self._run:
            return None
        address = source_database(self.conn_id).address
        reports = {
            Selection.of_table(self.schema, name).url_at(address): each for name, each in self._run.reports.items()
        }
        return lineage.of_mirror(BookshopWarehouseHook(self.warehouse_conn_id), reports)

    def _emit_assets(self, events: Any, run: MirrorRun) -> None:
        """Give each table's asset its receipt. The tables that are no outlets go through any alias that is one."""
        declared = {outlet.name: outlet for outlet in self.outlets if isinstance(outlet, Asset)}
        aliases = [outlet for outlet in self.outlets if isinstance(outlet, AssetAlias)]
        for table, report in run.reports.items():
            for name in mirrored_tables(run.mirror, [table]):
                if name in declared:
                    events[declared[name]].extra.update(report.receipt.as_dict())
                elif aliases:
                    events[aliases[0]].add(Asset(name), extra=report.receipt.as_dict())
