"""One run of a feed, which is in the ledger whatever comes of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psycopg

from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import Doubt, Guard, LoadError, Outage, Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import rare_garbage_collection
from bookshop_ingest.common.receipt import Receipt, combine
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import decisions, erasures, expiry, feeds, loads, problems, rejects, schema, tables, traces
from bookshop_ingest.ledger.decisions import Acceptance
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.ledger.feeds import KnownFeed
from bookshop_ingest.ledger.loads import LoadContext, Origin, Outcome
from bookshop_ingest.ledger.problems import Problem
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.ledger.restore_check import RestoreCheck, TableState
from bookshop_ingest.postgres import ddl
from bookshop_ingest.postgres.catalogue import foreign_key, hold_definition, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.tables import table_check
from bookshop_ingest.tables.row_history import RowHistory
from bookshop_ingest.tables.table_files import needs_change, prepare_table, try_on_a_copy

log = logging.getLogger(__name__)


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


class FeedRun:
    """One run of a feed: its table, the table's lock, and the receipts of its loads.

    Use it as `with FeedRun(destination, feed).recorded() as run`.

    :param is_whole: the run sees all that the feed has to offer, as one that is given a single file does not
    """

    id: int
    # In a dry run, `table` may be a copy of the one that has this name.
    table: Table
    table_name: str
    table_id: int
    known: KnownFeed
    other_feeds: list[KnownFeed]

    # These are read under the lock, whenever someone else has changed the table's history. That raises `generation`.
    state: TableState
    is_empty: bool
    acceptances: Mapping[int | str, Sequence[Acceptance]]
    loads_with_rejects: list[LoadWithRejects]
    children_emptied_after: dict[str, int]

    def __init__(self, destination: Destination, feed: Feed, source: str = "", *, is_whole: bool = True) -> None:
        self.destination, self.feed, self.is_whole = destination, feed, is_whole
        self.warehouse, self.options = destination.warehouse, destination.options
        self.source = source or feed.location
        self.receipts: list[Receipt] = []
        self.notes: list[str] = []
        self._notes_before: Sequence[str] = ()
        # Each refusal's headline, by a digest of what it is about.
        self.refusals: dict[str, str] = {}
        # The versions that its read asks for, once that is known.
        self.bounds: tuple[datetime | None, datetime | None] | None = None
        # Whether a whole run looks at a source. With a template, it looks only at that of the day or the region.
        self.looks_at: Callable[[str], bool] = lambda name: self.source in (name, feed.location)
        self.children: list[ChildTable] = []
        self.is_deferred = False
        self.history: RowHistory | None = None
        self.erased: Erased | None = None
        self.habits: loads.Habits | None = None
        self.generation = 0
        self._child_ids: list[int] = []
        self._revision: int | None = None
        self._connection = ExitStack()

    @property
    def receipt(self) -> Receipt:
        """The sum of the run's loads so far."""
        return combine(self.receipts, table=self.table_name, source=self.source, notes=self.notes)

    @property
    def receipt_for_log(self) -> Receipt:
        """The receipt for the log, without the notes that the last load had too, which would bury a new one."""
        receipt = self.receipt
        new = [note for note in receipt.notes if note not in self._notes_before]
        if repeated := len(receipt.notes) - len(new):
            new.append(f"Notes as at the last load, which the ledger has: {repeated}")
        return replace(receipt, notes=tuple(new))

    @property
    def keeps_history(self) -> bool:
        """Whether this run writes to the table's history. A dry run plans for the history, but leaves it alone."""
        return bool(self.history) and not self.destination.is_dry_run

    @property
    def columns_of_others(self) -> list[Sequence[str]]:
        """For each of the table's other feeds, the columns that it has filled."""
        return [other.columns for other in self.other_feeds if other.columns]

    @property
    def foreign_columns(self) -> set[str]:
        """The columns that only the table's other feeds have filled."""
        return {name for columns in self.columns_of_others for name in columns} - set(self.known.columns)

    @property
    def settings(self) -> str:
        """A hash of the tables and the options, which changes whenever a row that was rejected might now load."""
        fingerprints = [table.fingerprint for table in (self.table, *(child.table for child in self.children))]
        return digest_of([*fingerprints, self.options.for_values])[:16]

    def load_context(self, started_at: datetime) -> LoadContext:
        since, until = self.bounds or (None, None)
        return LoadContext(
            table_id=self.table_id,
            started_at=started_at,
            task=self.destination.task,
            feed_id=self.known.feed_id,
            feed_run_id=self.id,
            settings=self.settings,
            comes_again=self.is_whole,
            since=since,
            until=until,
        )

    def evidence(self, connection: Connection) -> RestoreCheck:
        return RestoreCheck(connection, self.table, self.table_id)

    def child_evidence(self, connection: Connection) -> list[RestoreCheck]:
        return [
            RestoreCheck(connection, child.table, own_id)
            for child, own_id in zip(self.children, self._child_ids, strict=True)
        ]

    @contextmanager
    def recorded(self) -> Iterator[FeedRun]:
        """Prepare the table and open the run in the ledger. On leaving, record how the run ended."""
        with (
            translated_errors(ddl.table_name(self.destination.target)),
            rare_garbage_collection(),
            ExitStack() as whole_run,
        ):
            whole_run.push(self._connection)
            if self.destination.is_dry_run:
                connection = whole_run.enter_context(self.warehouse.connect())
                schema.refuse_if_outdated(connection)
                whole_run.enter_context(connection.transaction(force_rollback=True))
            self._connection.enter_context(self.warehouse.connect())
            try:
                with translated_errors(ddl.table_name(self.destination.target)):
                    self._start()
                    yield self
                    if self.keeps_history and self.history:
                        with self.locked() as connection:
                            self.history.finish_run(connection, self.table)
            except BaseException as error:
                self._record_failure(error)
                raise
            if not self.is_deferred:
                self._finish("success", None, self._settles)

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Hold no connection while something slow goes on."""
        self._connection.close()
        yield
        self._connection.enter_context(self.warehouse.connect())

    @contextmanager
    def locked(self) -> Iterator[Connection]:
        """A transaction in which no other load writes to the table, and the table has passed its check."""
        expected, self._revision = self._revision, None
        with self.warehouse.connect() as connection, locked_transaction(connection, self.table_name):
            # A dry run is one transaction, so what it has seen once holds.
            if not (self.destination.is_dry_run and self.generation):
                self._check(connection)
            if self.state.revision != expected:
                self._read_history(connection)
            yield connection
            [(revision,)] = self.evidence(connection).touch().rows
            self.warehouse.stop_if_cancelled()
        self._revision, self.state = revision, replace(self.state, revision=revision)

    def _check(self, connection: Connection) -> None:
        hold_definition(connection, self.table)
        state = self.evidence(connection).state()
        if state.fingerprint != self.table.fingerprint:
            self._set_table(connection, read_table(connection, self.table_name))
        self.state = table_check.check(self.evidence(connection), self.child_evidence(connection), state)
        self.is_empty = self.state.is_empty

    def _read_history(self, connection: Connection) -> None:
        self.generation += 1
        self.acceptances = decisions.acceptances(connection, self.table_id)
        self.loads_with_rejects = rejects.loads_with_rejects(connection, self.table_id)
        self.erased = erasures.of_table(connection, self.table_id)
        if self.erased and (gone := set(self.erased.columns) - self.table.columns.keys()):
            raise Refusal(
                f"Rows were erased from {self.table_name} by {min(gone)}, which it no longer has, so they could load "
                "again; give the column that name back, or its new one in bookshop_meta.erasures"
            )
        emptied_after = (evidence.state().reset_at for evidence in self.child_evidence(connection))
        self.children_emptied_after = dict(zip((child.name for child in self.children), emptied_after, strict=True))

    def _start(self) -> None:
        destination, lists = self.destination, self.options.children or {}
        targets = destination.targets
        with self.warehouse.connect() as connection:
            prepare = partial(prepare_table, connection, notes=self.notes, may_alter=not destination.is_dry_run)
            self._set_table(connection, prepare(targets[0]))
            self._open_entry(connection, self.table_id)
            self.receipts += feeds.unreported_receipts(connection, self.known.feed_id, destination.task)
            for path, table in zip(lists, map(prepare, targets[1:]), strict=True):
                self.children.append(ChildTable(path, table, foreign_key(connection, table, self.table), table.name))
                self._child_ids.append(table_check.restore_check_of(connection, table).table_id)
        if len(set(self._child_ids)) < len(self.children):
            raise Refusal(
                "children= gives two lists the same table, where each would replace the other; give each its own"
            )
        with self.locked() as connection:
            self.history = RowHistory.of(connection, self.table_id)
            if self.options.history and not self.history:
                self.history = RowHistory.planned(connection, self.table, self.table_id)
            if destination.is_dry_run:
                self._work_on_copies(connection, targets)
            elif self.history:
                self.history.prepare(connection, self.table, self.options)

    def _work_on_copies(self, connection: Connection, targets: Sequence[str | ddl.DdlFile]) -> None:
        """Try any change of a table's file on a copy, as altering the table would hold up its readers all run long."""
        originals = [self.table, *(child.table for child in self.children)]
        if any(needs_change(connection, target, table) for target, table in zip(targets, originals, strict=True)):
            self.table, *copies = (
                try_on_a_copy(connection, *each, self.notes) for each in zip(targets, originals, strict=True)
            )
            self.children = [replace(child, table=copy) for child, copy in zip(self.children, copies, strict=True)]

    def _set_table(self, connection: Connection, table: Table) -> None:
        self.table_id = table_check.restore_check_of(connection, table).table_id
        self.table, self.table_name = table, table.name

    def _open_entry(self, connection: Connection, table_id: int) -> None:
        task = self.destination.task
        self.known, self.other_feeds = feeds.identify(
            connection, table_id, self.feed, task if self.is_whole else Task()
        )
        self.id = feeds.start_run(connection, self.known.feed_id, self.source, task)

    def _finish(self, outcome: str, error: str | None, settles: Callable[[Problem], bool]) -> None:
        """Record the run's outcome, close the earlier problems that it `settles`, and prune the ledger."""
        with self.warehouse.connect() as connection:
            feeds.finish_run(connection, self.id, outcome, self.receipt if hasattr(self, "table") else None, error)
            earlier = problems.open_before(connection, self.known.feed_id, self.id)
            problems.end(connection, [each.load_id for each in earlier if settles(each)], self.id)
            expiry.prune(connection)
            if self.receipts:
                traces.prune(connection, self.table_id)
            if self.receipts and outcome == "success" and self.receipt.notes:
                self._notes_before = feeds.notes_before(connection, self.known.feed_id, self.id, self.destination.task)

    def _settles(self, problem: Problem) -> bool:
        """Whether this run ends an earlier problem, because it has loaded its source, met it again or found it gone."""
        if problem.guard == Guard.TABLE_CHANGED:
            return True
        if problem.is_of_a_range:
            return problem.source == self.source and self.bounds is not None and problem.lies_within(*self.bounds)
        if not self.is_whole:
            return problem.source == self.source and not (self.bounds and problem.comes_again)
        return self.looks_at(problem.source) or any(each.source == problem.source for each in self.receipts)

    def _settles_despite(self, error: BaseException, problem: Problem) -> bool:
        """Whether this run ends an earlier problem although it has failed with this error."""
        if isinstance(error, Doubt) and error.guard is Guard.TABLE_CHANGED:
            return problem.guard == error.guard
        return isinstance(error, Refusal) and error.load_id is not None and self._settles(problem)

    def _record_failure(self, error: BaseException) -> None:
        with suppress(Refusal):  # The ledger may be newer than this code, or the table's name no name at all.
            try:
                with self.warehouse.connect() as connection:
                    if not hasattr(self, "id"):
                        name = ddl.table_name(self.destination.target)
                        self._open_entry(connection, tables.identify_by_name(connection, name))
                    if isinstance(error, Doubt) and error.load_id is None and not self.destination.is_dry_run:
                        self._record_doubt(connection, error)
                    outcome = "refused" if isinstance(error, Refusal) else "failed"
                    self._finish(outcome, _without_values(error), partial(self._settles_despite, error))
            except (psycopg.Error, Outage):
                log.warning("The ledger could not be told of this failure")

    def _record_doubt(self, connection: Connection, doubt: Doubt) -> None:
        """Record a refusal that came before any load as a load of its own, so that `accept` has an id to name."""
        doubt.name_load(loads.reserve_ids(connection)[0])
        receipt = Receipt(table=self.table_name, source=self.source, load_ids=(doubt.load_id or 0,))
        loads.record(connection, receipt, self.load_context(datetime.now(UTC)), Origin(), Outcome.of(doubt))


def _without_values(error: BaseException) -> str:
    """An error as the ledger may store it. Only the first line of our own errors is sure to hold no cell's value."""
    return (
        error.headline.replace("\0", "")
        if isinstance(error, LoadError)
        else f"{type(error).__name__}; the task's log has more"
    )
