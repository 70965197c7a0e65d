"""One run of a feed, which is in the ledger whatever comes of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import rare_garbage_collection
from bookshop_ingest.common.span import Range
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.mapping import version_column
from bookshop_ingest.contract.personal import declared_fields
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import erasures, feeds, schema
from bookshop_ingest.ledger import tables as known_tables
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.ledger.loads import LoadContext
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.load.destination import Destination, Tables
from bookshop_ingest.load.report import RunReport
from bookshop_ingest.load.run_entry import RunEntry, as_far_as_possible
from bookshop_ingest.load.table_lock import LockedTable, TableLock
from bookshop_ingest.postgres import ddl
from bookshop_ingest.postgres.catalogue import foreign_key
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.mirroring import SourceDefinition
from bookshop_ingest.tables import table_check
from bookshop_ingest.tables.row_history import RowHistory
from bookshop_ingest.tables.table_files import needs_change, prepare_table, try_on_a_copy
from bookshop_ingest.tables.trying_edits import add_foreign_keys


@dataclass(frozen=True)
class FeedRun:
    """What is fixed for one run of a feed. `lock` has what is read of the table, and `report` what the run has done.

    :param asked: the versions that the user asks of an API or a database
    :param connection_in_use: holds the connection that all the run's work shares
    """

    entry: RunEntry
    asked: Range
    lock: TableLock
    connection_in_use: ExitStack

    @property
    def destination(self) -> Destination:
        return self.entry.destination

    @property
    def warehouse(self) -> Warehouse:
        return self.destination.warehouse

    @property
    def options(self) -> Options:
        return self.destination.options

    @property
    def feed(self) -> Feed:
        return self.entry.feed

    @property
    def feed_id(self) -> int:
        return self.entry.known_feed.feed_id

    @property
    def is_routine(self) -> bool:
        return self.entry.is_routine

    @property
    def report(self) -> RunReport:
        return self.entry.report

    @property
    def source(self) -> str:
        return self.report.source

    @property
    def tables(self) -> Tables:
        """The tables as they were when the lock was last held."""
        return self.lock.last_seen.tables

    @property
    def table(self) -> Table:
        return self.tables.table

    @property
    def settings(self) -> str:
        """A hash of the tables and the options, which changes whenever a row that was rejected might now load."""
        fingerprints = [table.fingerprint for table in (self.table, *(child.table for child in self.tables.children))]
        return digest_of([*fingerprints, self.options.for_values])[:16]

    def load_context(self, started_at: datetime) -> LoadContext:
        return self.entry.load_context(self.tables.table_id, started_at, self.settings)

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Hold no connection while something slow goes on."""
        self.connection_in_use.close()
        yield
        self.connection_in_use.enter_context(self.warehouse.connect())


@contextmanager
def open_run(
    destination: Destination,
    feed: Feed,
    report: RunReport | None = None,
    *,
    asked: Range | None = None,
    is_one_off: bool = False,
) -> Iterator[FeedRun]:
    """Prepare a feed's tables and open a run in the ledger. On leaving, record how the run ended.

    :param is_one_off: the run is handed one file or some records, and so does not see all that the feed has
    """
    report, asked, warehouse = report or RunReport(feed.location), asked or Range(), destination.warehouse
    if asked.is_bounded:
        report.note_bounds((asked.since, asked.until))
    table_name = ddl.table_name(destination.target)
    with translated_errors(table_name), rare_garbage_collection(), ExitStack() as dry_run, ExitStack() as in_use:
        if destination.is_dry_run:
            connection = dry_run.enter_context(warehouse.connect())
            schema.refuse_if_outdated(connection)
            dry_run.enter_context(connection.transaction(force_rollback=True))
        connection = in_use.enter_context(warehouse.connect())
        entry = _open_entry(connection, destination, feed, report, is_routine=not (is_one_off or asked.is_bounded))
        try:
            with translated_errors(table_name):
                run = FeedRun(entry, asked, _first_lock(connection, entry), in_use)
                yield run
                _finish_history(run)
        except BaseException as error:
            with as_far_as_possible(), warehouse.connect() as connection:
                entry.fail(connection, error)
            raise
        if not report.is_left_open:
            with warehouse.connect() as connection:
                entry.succeed(connection)


def _open_entry(
    connection: Connection, destination: Destination, feed: Feed, report: RunReport, *, is_routine: bool
) -> RunEntry:
    """Make or find the table, and add the run to the ledger. If there is no table, the run is added as failed."""
    name = ddl.table_name(destination.target)
    try:
        with translated_errors(name):
            table = _prepared(connection, destination, destination.target, report)
            table_id = table_check.restore_check_of(connection, table).table_id
            report.note_tables(Tables(table, table.name, table_id))
            return RunEntry.open(connection, destination, feed, report, table_id, is_routine=is_routine)
    except BaseException as error:
        record_run_without_table(destination, feed, report, error, is_routine=is_routine)
        raise


def record_run_without_table(
    destination: Destination, feed: Feed, report: RunReport, error: BaseException | None, *, is_routine: bool = True
) -> None:
    """Add a run that never reached its table to the ledger, as failed if there is an error."""
    with as_far_as_possible(), destination.warehouse.connect() as connection:
        table_id = known_tables.identify_by_name(connection, ddl.table_name(destination.target))
        entry = RunEntry.open(connection, destination, feed, report, table_id, is_routine=is_routine)
        if error:
            entry.fail(connection, error)
        else:
            entry.succeed(connection)


def _prepared(connection: Connection, destination: Destination, target: str | ddl.DdlFile, report: RunReport) -> Table:
    table, notes = prepare_table(connection, target, may_alter=not destination.is_dry_run)
    report.note(*notes)
    return table


def _first_lock(connection: Connection, entry: RunEntry) -> TableLock:
    """Prepare the child tables and the history, and check the table for the first time."""
    destination, report = entry.destination, entry.report
    report.add(*feeds.unreported_receipts(connection, entry.known_feed.feed_id, destination.task))
    assert report.tables
    tables = _with_children(connection, destination, report.tables, report)
    report.note_tables(tables)
    with locked_transaction(connection, tables.name):
        _declare_personal(connection, tables, entry)
        if isinstance(destination.target, SourceDefinition):
            # A mirror compares every row with its source anyway, so nobody need say why its table has changed.
            table_check.take_as_it_is(RestoreCheck(connection, tables.table, tables.table_id))
        locked = LockedTable.read(connection, tables, entry.known_feed, entry.other_feeds)
        if destination.options.history and not locked.row_history:
            locked = replace(locked, row_history=RowHistory.planned(connection, locked.table, locked.table_id))
        if destination.is_dry_run:
            locked = replace(locked, tables=_copies_if_edited(connection, destination.targets, locked.tables, report))
        elif locked.row_history:
            locked.row_history.prepare(connection, locked.table, destination.options)
        revision = locked.restore_check.next_revision()
    return TableLock(destination, locked, revision)


def _declare_personal(connection: Connection, tables: Tables, entry: RunEntry) -> None:
    """Tell the ledger what `personal=` names, as an erasure has no feed at hand. A run without it changes nothing."""
    options = entry.destination.options
    if options.personal is not None:
        children = {child.path: (child.name, child.table) for child in tables.children}
        version = version_column(tables.table, options)
        fields = declared_fields(options.personal, tables.table, children, version.name if version else None)
        erasures.declare(connection, entry.known_feed.feed_id, fields)


def _with_children(connection: Connection, destination: Destination, tables: Tables, report: RunReport) -> Tables:
    children, child_ids = [], []
    for path, target in zip(destination.options.children or {}, destination.targets[1:], strict=True):
        table = _prepared(connection, destination, target, report)
        children.append(ChildTable(path, table, foreign_key(connection, table, tables.table), table.name))
        child_ids.append(table_check.restore_check_of(connection, table).table_id)
    if len(set(child_ids)) < len(children):
        raise Refusal("children= gives two lists the same table, where each would replace the other; give each its own")
    return replace(tables, children=children, child_ids=child_ids)


def _copies_if_edited(
    connection: Connection, targets: Sequence[str | ddl.DdlFile], tables: Tables, report: RunReport
) -> Tables:
    """Have a dry run try any edit of a table's file on a copy, as altering the table would hold up its readers."""
    originals = list(zip(targets, [tables.table, *(child.table for child in tables.children)], strict=True))
    if not any(needs_change(connection, target, table) for target, table in originals):
        return tables
    copies = []
    for target, table in originals:
        copy, notes = try_on_a_copy(connection, target, table)
        copies.append(copy)
        report.note(*notes)
    report.note(*add_foreign_keys(connection, originals, copies))
    children = [replace(child, table=copy) for child, copy in zip(tables.children, copies[1:], strict=True)]
    return replace(tables, table=copies[0], children=children)


def _finish_history(run: FeedRun) -> None:
    """Bring the table's history up to date with any edits by hand. A dry run leaves the history alone."""
    if (row_history := run.lock.last_seen.row_history) and not run.destination.is_dry_run:
        with run.lock.held() as locked:
            row_history.finish_run(locked.connection, locked.table)
