"""A table's lock, and what is read while it is held. Two loads into one table take turns by it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import decisions, erasures, feeds, loads, rejects
from bookshop_ingest.ledger.decisions import Acceptance
from bookshop_ingest.ledger.feeds import KnownFeed
from bookshop_ingest.ledger.loads import Habits
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.ledger.restore_check import RestoreCheck, TableState
from bookshop_ingest.load.destination import Destination, Tables
from bookshop_ingest.postgres.catalogue import hold_definition, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import locked_transaction
from bookshop_ingest.tables import table_check
from bookshop_ingest.tables.row_history import RowHistory


@dataclass(eq=False)
class LedgerFacts:
    """What the ledger says of a table. A run reads this anew only when someone else has had the lock in between.

    :param acceptances: by the delivery's id or, for a read of an API, by its source
    :param children_emptied_after: for each child table, the id of the last load before it was emptied
    :param habits: of the run's feed
    """

    acceptances: Mapping[int | str, Sequence[Acceptance]]
    loads_with_rejects: Sequence[LoadWithRejects]
    erased: Erased | None
    children_emptied_after: Mapping[str, int]
    habits: Habits


@dataclass
class LockedTable:
    """A table that has passed its check, within a transaction in which no other load writes to it.

    :param feed: what the ledger remembers of the run's own feed
    :param row_history: None unless the table keeps its rows' states
    """

    connection: Connection
    tables: Tables
    state: TableState
    facts: LedgerFacts
    feed: KnownFeed
    other_feeds: Sequence[KnownFeed]
    row_history: RowHistory | None

    @classmethod
    def read(
        cls, connection: Connection, tables: Tables, feed: KnownFeed, other_feeds: Sequence[KnownFeed]
    ) -> LockedTable:
        """Check the table, and read all that a load needs to know of it. The caller holds its lock."""
        tables, state = _checked(connection, tables)
        facts = _read_facts(connection, tables, feed)
        return cls(connection, tables, state, facts, feed, other_feeds, RowHistory.of(connection, tables.table_id))

    @property
    def table(self) -> Table:
        return self.tables.table

    @property
    def table_id(self) -> int:
        return self.tables.table_id

    @property
    def restore_check(self) -> RestoreCheck:
        return RestoreCheck(self.connection, self.table, self.table_id)

    @property
    def child_restore_checks(self) -> list[RestoreCheck]:
        return _child_restore_checks(self.connection, self.tables)

    @cached_property
    def columns_of_others(self) -> list[Sequence[str]]:
        """For each of the table's other feeds, the columns that it has filled."""
        return [other.columns for other in self.other_feeds if other.columns]

    @property
    def foreign_columns(self) -> set[str]:
        """The columns that only the table's other feeds have filled."""
        return {name for columns in self.columns_of_others for name in columns} - set(self.feed.columns)

    # A load tells the later loads of its run what it has changed, which spares them reading it all again.

    def note_inserted_rows(self) -> None:
        self.state = replace(self.state, is_empty=False)

    def note_size(self, rows: int, ends_with_total: bool | None) -> None:
        self.facts.habits = self.facts.habits.with_next(rows, ends_with_total)

    def note_rejects(self, load: LoadWithRejects) -> None:
        self.facts.loads_with_rejects = [*self.facts.loads_with_rejects, load]

    def close_rejects(self, load_ids: Collection[int], by: int) -> None:
        """Close all the open rejects of these loads, as a later one has taken their place."""
        rejects.close_all(self.connection, load_ids, by)
        self.facts.loads_with_rejects = [each for each in self.facts.loads_with_rejects if each.load_id not in load_ids]

    def remember_feed(self, feed: KnownFeed) -> None:
        if feed != self.feed:
            feeds.remember(self.connection, feed)
            self.feed = feed


class TableLock:
    """One run's way to its table's lock.

    :param first_seen: what the run read when it first held the lock
    :param revision: the table's revision in the ledger, as the run then left it
    """

    def __init__(self, destination: Destination, first_seen: LockedTable, revision: int) -> None:
        self._destination = destination
        # Outside the lock, this may be out of date.
        self.last_seen = first_seen
        # This is None after a transaction that failed, as what its loads have noted was rolled back.
        self.revision_as_left: int | None = revision

    @contextmanager
    def held(self) -> Iterator[LockedTable]:
        """A transaction in which no other load writes to the table, and the table has passed its check."""
        warehouse, expected = self._destination.warehouse, self.revision_as_left
        self.revision_as_left = None
        with warehouse.connect() as connection, locked_transaction(connection, self.last_seen.tables.name):
            locked = replace(self.last_seen, connection=connection)
            # A dry run is one transaction, so the check that it has made once still holds.
            if not self._destination.is_dry_run:
                locked.tables, locked.state = _checked(connection, locked.tables)
            if expected is None or not (self._destination.is_dry_run or locked.state.revision == expected):
                locked.facts = _read_facts(connection, locked.tables, locked.feed)
            self.last_seen = locked
            yield locked
            revision = locked.restore_check.next_revision()
            warehouse.stop_if_cancelled()
        self.revision_as_left = revision


def _checked(connection: Connection, tables: Tables) -> tuple[Tables, TableState]:
    """See that the table is as it was left, and read its definition again if that has changed."""
    hold_definition(connection, tables.table)
    own = RestoreCheck(connection, tables.table, tables.table_id)
    state = own.state()
    if state.fingerprint != tables.table.fingerprint:
        own = table_check.restore_check_of(connection, read_table(connection, tables.name))
        tables = replace(tables, table=own.table, table_id=own.table_id)
    return tables, table_check.check(own, _child_restore_checks(connection, tables), state)


def _read_facts(connection: Connection, tables: Tables, feed: KnownFeed) -> LedgerFacts:
    child_checks = zip(tables.children, _child_restore_checks(connection, tables), strict=True)
    return LedgerFacts(
        acceptances=decisions.acceptances(connection, tables.table_id),
        loads_with_rejects=rejects.loads_with_rejects(connection, tables.table_id),
        erased=erasures.of_table(connection, tables.table, tables.table_id),
        children_emptied_after={child.name: check.state().reset_at for child, check in child_checks},
        habits=loads.habits(connection, feed.feed_id),
    )


def _child_restore_checks(connection: Connection, tables: Tables) -> list[RestoreCheck]:
    pairs = zip(tables.children, tables.child_ids, strict=True)
    return [RestoreCheck(connection, child.table, child_id) for child, child_id in pairs]
