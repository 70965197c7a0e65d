"""Where a feed's rows go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.postgres import ddl
from bookshop_ingest.postgres.database import Warehouse


@dataclass(frozen=True)
class Destination:
    """Where a feed's rows go, how, and on whose behalf.

    :param target: a table's name, or the file that makes it
    :param is_dry_run: do all that a load does, and then roll it back
    :param folders: where the files of child tables are sought
    """

    warehouse: Warehouse
    target: str | ddl.DdlFile
    options: Options = field(default_factory=Options)
    task: Task = field(default_factory=Task)
    is_dry_run: bool = False
    folders: Sequence[Path] = ()

    @property
    def targets(self) -> list[str | ddl.DdlFile]:
        """The table, and then its child tables."""
        children = (self.options.children or {}).values()
        return [self.target, *(ddl.resolve_table(each, self.folders) for each in children)]


@dataclass(frozen=True)
class Tables:
    """A destination's table and its child tables, as the catalogue describes them.

    :param name: the table's own name. In a dry run, `table` may be a copy that has another.
    :param child_ids: the ledger's id for each of the children
    """

    table: Table
    name: str
    table_id: int
    children: Sequence[ChildTable] = ()
    child_ids: Sequence[int] = ()
