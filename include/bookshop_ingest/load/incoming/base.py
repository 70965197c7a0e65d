"""What the loader asks of anything that it loads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.modes.base import AlreadyThere, Applied, Mode
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.table_lock import LockedTable


@dataclass(kw_only=True)
class Incoming(ABC):
    """Something that is about to be loaded. The loader calls its methods in the order in which they stand here."""

    run: FeedRun
    locked: LockedTable
    reader: Reader
    load_id: int

    @property
    @abstractmethod
    def guards(self) -> Guards:
        """The doubts about it that a person has overruled."""

    @property
    def is_long(self) -> bool:
        """Whether it is large enough to gain by the cache of its table's rows."""
        return False

    @property
    def only_fills_children(self) -> bool:
        """Whether it has loaded before, and loads again only because a child table lacks its rows."""
        return False

    @property
    def corrected_loads(self) -> Sequence[int]:
        """The loads whose states in the table's history it takes the place of, where those are still open."""
        return ()

    @property
    def is_replay(self) -> bool:
        """Whether it loads again only because the table has lost its rows."""
        return False

    @abstractmethod
    def fetch(self) -> Source:
        """Get its rows to where they can be read, more than once if need be."""

    @abstractmethod
    def mode_for(self, plan: ColumnPlan) -> Mode:
        """How its rows are to meet the table, given the columns that they turn out to have."""

    def review(self, applied: Applied | None) -> None:
        """Judge it by what it has written. This may refuse it, or raise `AlreadyThere` or `Reread`."""
        return

    @abstractmethod
    def origin(self) -> Origin:
        """What the ledger is to say of where the load came from."""

    def after_loading(self, applied: Applied | None) -> None:
        """Tell the ledger whatever else follows from the load."""
        return

    def after_skipping(self, skip: AlreadyThere) -> Origin:
        """Tell the ledger whatever else follows from a skip, and return the origin for its row."""
        return self.origin()
