"""The hook for the warehouse."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Context

from bookshop.constants import STORAGE_CONN_ID, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.extras import extra_as_bool
from bookshop.hooks.pgp import pgp_keys
from bookshop.hooks.storage import BookshopStorageHook
from bookshop.repairs import run_repair
from bookshop.tables import sql_folders
from bookshop.task_context import ledger_task
from bookshop_ingest import DdlFile, Mirror, Options, Warehouse, libpq_parameters, resolve_table

if TYPE_CHECKING:
    from bookshop_ingest import Database, Destination, PostgreSQL


class BookshopWarehouseHook(PostgresHook):
    """The PostgreSQL warehouse. It also takes a connection of type `postgres`."""

    conn_name_attr = "conn_id"
    default_conn_name = WAREHOUSE_CONN_ID
    conn_type = "bookshop_warehouse"
    hook_name = "Bookshop warehouse"

    def __init__(self, conn_id: str = WAREHOUSE_CONN_ID, **kwargs: Any) -> None:
        super().__init__(conn_id=conn_id, **kwargs)

    @property
    def dialect_name(self) -> str:
        return "postgresql"

    @cached_property
    def warehouse(self) -> Warehouse:
        connection = self.connection
        own = {name: getattr(connection, name) for name in ("host", "port", "login", "password")}
        parameters = libpq_parameters(own | {"schema": self.database or connection.schema}, connection.extra_dejson)
        uses_iam = extra_as_bool(connection.extra_dejson.get("iam"), default=False)
        return Warehouse(parameters, self._iam_login if uses_iam else dict)

    def as_source(self) -> PostgreSQL:
        """A reader for this database, for when it is the source of a load or of an export."""
        from bookshop_ingest import PostgreSQL

        connection = self.connection
        address = f"postgres://{connection.host or 'localhost'}:{connection.port or 5432}/{connection.schema or ''}"
        return PostgreSQL(address, self.warehouse.current_parameters)

    def _iam_login(self) -> dict[str, Any]:
        user, token, port = self.get_iam_token(self.connection)
        return {"user": user, "password": token, "port": port}

    def destination(
        self, target: str | DdlFile, options: Options, context: Context | None = None, dag: DAG | None = None
    ) -> Destination:
        from bookshop_ingest import Destination

        return Destination(self.warehouse, target, options, ledger_task(context), folders=sql_folders(dag))

    @task_errors()
    def create_table(self, table_file: str) -> None:
        """Run a table's `.sql` file as a load would: only if it has changed, or the table is missing."""
        from bookshop_ingest import prepare_table

        with self.warehouse.connect() as connection:
            _, notes = prepare_table(connection, resolve_table(table_file, sql_folders()))
        for note in notes:
            self.log.info("%s", note)

    @task_errors()
    def create_missing_tables(self, table: str, options: Options) -> None:
        """Make what a load with these options would write to, and change nothing that is there."""
        from bookshop_ingest import create_missing_tables

        create_missing_tables(self.destination(resolve_table(table, sql_folders()), options))

    @task_errors()
    def create_mirrored_tables(self, mirror: Mirror, source: Database) -> None:
        """Make those of a mirror's tables that are missing, from the source's catalogue."""
        from bookshop_ingest import MirrorRun

        MirrorRun(mirror, self.warehouse).create_missing_tables(source)

    @task_errors()
    def undo(self, load_id: int, *, dry_run: bool = False) -> str:
        """Take back one load, and return what was done."""
        from bookshop_ingest import undo

        return run_repair(partial(undo, self.warehouse, load_id), dry_run=dry_run)

    @task_errors()
    def accept(self, load_id: int, *, skip: bool = False, restored: bool = False, dry_run: bool = False) -> str:
        """Let a refused delivery through on the next run, and return a description of what that run will do.

        :param skip: instead of letting the delivery through, set it aside or give up its rejected rows
        :param restored: the table has changed because it was restored, so the deliveries that it lacks should reload
        """
        from bookshop_ingest import accept

        return run_repair(partial(accept, self.warehouse, load_id, skip=skip, restored=restored), dry_run=dry_run)

    @task_errors()
    def erase(self, table: str, column: str, value: str, *, dry_run: bool = False) -> str:
        """Blank the personal fields of the rows that have this value, or else delete them. Returns what was done."""
        from bookshop_ingest import erase

        return str(erase(self.warehouse, table, column, str(value), is_dry_run=dry_run, task=ledger_task()))

    @task_errors()
    def erase_person(self, value: str, *, dry_run: bool = False) -> str:
        """Erase a person from every table in which a personal field holds this value. Returns what was done.

        If the value then still stands somewhere, the erasure holds, but the task fails and says where.
        """
        from bookshop_ingest import Refusal, erase_person

        report = erase_person(self.warehouse, str(value), is_dry_run=dry_run, task=ledger_task())
        if report.still_stands and not dry_run:
            raise Refusal("The person is erased, but the value still stands elsewhere", *str(report).splitlines())
        return str(report)

    @task_errors()
    def copy_into(
        self,
        key: str,
        *,
        table: str,
        batch_rows: int = Options.batch_rows,
        storage_conn_id: str = STORAGE_CONN_ID,
        pattern: str = "*",
        pgp_conn_id: str | None = None,
        **options: Any,
    ) -> int:
        """Load one file unless it is loaded already, and return how many rows were accepted."""
        from bookshop_ingest import load_file

        target = resolve_table(table, sql_folders())
        destination = self.destination(
            target, Options(batch_rows=batch_rows, pgp_keys=pgp_keys(pgp_conn_id), **options)
        )
        with BookshopStorageHook(storage_conn_id).open(key) as (store, key):
            receipt = load_file(destination, storage_conn_id, store, key, pattern=pattern)
        self.log.info("%s", receipt)
        return receipt.accepted
