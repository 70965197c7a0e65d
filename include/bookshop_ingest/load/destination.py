"""Where a load goes, and on whose behalf."""

from __future__ import annotations

from dataclasses import dataclass, field

from bookshop_ingest.contract.table import Table
from bookshop_ingest.load.loader import Load
from bookshop_ingest.options import Options
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.ledger.loads import Task
from bookshop_ingest.postgres.table_files import prepare_table


@dataclass
class Destination:
    """:param target: a table's name, or the DDL file that makes it"""

    warehouse: Warehouse
    target: str | DdlFile
    options: Options = field(default_factory=Options)
    task: Task = field(default_factory=Task)
    _table: Table | None = None

    def prepare(self) -> Table:
        if self._table is None:
            with self.warehouse.connect() as connection:
                self._table = prepare_table(connection, self.target)
        return self._table

    def begin(self, source: str, *, dry_run: bool = False) -> Load:
        return Load(self.warehouse, self.prepare(), source, self.options, self.task, dry_run)
