"""What a load asks of whatever knows what is done already."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.contract.mapping import Mapper, Plan
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.load.modes import Changes, Mode, NotNew
from bookshop_ingest.postgres.database import Connection


class Progress(ABC):
    """The history of a table's files, or a watermark. Each method is called under the table's lock."""

    @abstractmethod
    def is_done(self, connection: Connection) -> bool:
        """Whether another task has just loaded this very delivery."""

    @abstractmethod
    def mode(self, connection: Connection, plan: Plan, mapper: Mapper, first: Batch) -> Mode:
        """How the rows are to meet the table. It may refuse them, or raise `NotNew`."""

    @property
    def is_sized(self) -> bool:
        """Whether the source is a whole file or a full read, of which `min_rows` can be asked."""
        return False

    def approve(self, changes: Changes) -> None:  # noqa: B027
        """Called while the changes can still be rolled back. It may refuse them, or raise `NotNew`."""

    @abstractmethod
    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        """Note what came of the load, and return values for its row in the ledger."""
