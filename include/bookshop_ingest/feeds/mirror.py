"""A mirror's run. It reads all its tables at one moment, lets go of the source, and then loads each as a feed."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import LoadError, Outage, Refusal, listed
from bookshop_ingest.common.mirror import MIRROR, Mirror, matches_any
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.receipt import Receipt, combine
from bookshop_ingest.contract.verbatim import is_changed_by_checks
from bookshop_ingest.feeds.creating import create_missing_tables
from bookshop_ingest.feeds.databases import load_rows
from bookshop_ingest.feeds.mirror_reading import SourceTable, SourceTables, choose_tables, read_tables
from bookshop_ingest.feeds.silence import note_changes
from bookshop_ingest.ledger import mirrors, schema
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.ledger.mirrors import MirroredTable
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.incoming.database import IncomingMirrored
from bookshop_ingest.load.incoming.read import Read
from bookshop_ingest.load.loader import failure_recorded
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.report import RunReport
from bookshop_ingest.load.run import open_run, record_run_without_table
from bookshop_ingest.postgres.catalogue import find_table, is_empty, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, translated_errors
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.side_by_side import side_by_side
from bookshop_ingest.sources.databases.batch_file import BatchFile
from bookshop_ingest.sources.databases.reading import Database

log = logging.getLogger(__name__)

# The source is the truth, so it may delete every row, and no version outranks it. Its way of writing is known.
_OPTIONS = Options(snapshot=True, max_deleted=1, version_column=False, decimal=".", date_order="ymd")
_REFUSALS_SHOWN = 20


@dataclass
class MirrorRun:
    """One run of a mirror. Its caller has its reports even after a failure.

    :param reports: one for each table that has loaded, by its name at the source
    :param errors: for each table that has not, why not
    """

    mirror: Mirror
    warehouse: Warehouse
    task: Task = field(default_factory=Task)
    is_dry_run: bool = False
    reports: dict[str, RunReport] = field(default_factory=dict)
    errors: dict[str, LoadError] = field(default_factory=dict)

    @property
    def receipt(self) -> Receipt:
        """The sum of the tables' receipts. Each note says which table it is about."""
        receipts = [report.receipt for report in self.reports.values()]
        named = [replace(each, notes=tuple(f"{each.table}: {note}" for note in each.notes)) for each in receipts]
        return combine(named, table=self.mirror.into, source=self.mirror.source)

    @property
    def refusals(self) -> dict[str, str]:
        """The headline of each table's refusal, by a digest of the table's name."""
        return {digest_of([name]): each.headline for name, each in self.errors.items() if isinstance(each, Refusal)}

    def load(self, database: Database) -> None:
        """Load every table that can be, and then raise if any could not."""
        with BatchFile() as on_disk:
            with (
                self._failure_recorded_for_each_table(),
                database.state_of(self.mirror.schema, self.mirror.takes) as state,
            ):
                started = datetime.now(UTC)
                tables = read_tables(self.mirror, state, on_disk, self.warehouse.stop_if_cancelled)
            log.info("Read %d tables of %s, and let go of it", len(tables.readable), self.mirror.source)
            with self.warehouse.connect():  # All that this thread does shares one connection.
                known = self._known_tables()
                self._load_tables(list(tables.readable.values()), known, on_disk, started)
                for name, refusal in tables.refused.items():
                    self._refuse(name, refusal)
                self._deal_with_unlisted(tables, known)
        self._raise_errors()

    def create_missing_tables(self, database: Database) -> None:
        """Make the tables that the first run would, for a reader that may come sooner."""
        with database.state_of(self.mirror.schema, self.mirror.takes) as state:
            tables = choose_tables(self.mirror, state)
        with self.warehouse.connect() as connection, translated_errors(self.mirror.into):
            for table in tables.readable.values():
                if not find_table(connection, table.definition.table):
                    create_missing_tables(replace(self._destination(table.name), target=table.definition))

    def _load_tables(
        self, tables: Sequence[SourceTable], known: dict[str, MirroredTable], on_disk: BatchFile, started: datetime
    ) -> None:
        """Load the large tables in turn, which keeps memory flat. A small one mostly waits for round trips."""

        def load(table: SourceTable) -> None:
            with self._sparing_the_others(table.name):
                self._load_table(table, known.get(table.name), on_disk, started)

        for table in tables:
            if not table.is_small:
                load(table)
        side_by_side(self.warehouse, load, [table for table in tables if table.is_small])
        self.reports = {each.name: self.reports[each.name] for each in tables if each.name in self.reports}
        self.errors = {each.name: self.errors[each.name] for each in tables if each.name in self.errors}

    def _load_table(
        self, table: SourceTable, known: MirroredTable | None, on_disk: BatchFile, started: datetime
    ) -> None:
        personal = [name for each in table.columns.values() for name in self.mirror.personal_in(table.name, each.name)]
        destination, feed = (
            replace(self._destination(table.name, personal), target=table.definition),
            self._feed(table.name),
        )
        with self.warehouse.connect() as connection, translated_errors(table.definition.table):
            if refusal := _refusal_to_take_over(connection, table, known):
                self._refuse(table.name, refusal)
                return
        with open_run(destination, feed, report := RunReport(feed.location)) as run:
            report.note(*table.notes)
            report.note_source_columns({name: column.name for name, column in table.columns.items()})
            erased = run.lock.last_seen.facts.erased
            # An erased value is known again only in the form that Bookshop's own checks give it.
            checked = [
                name
                for name, column in run.table.columns.items()
                if erased and name in erased.columns and column.type.name not in TEXT_TYPES
            ]
            reader = Reader(run, run.source, started_at=started)
            with failure_recorded(run, reader):
                load_rows(
                    run,
                    reader,
                    Source(run.source, lambda context: map(on_disk.at, table.places), is_the_truth=True),
                    Read(started=started, is_full=True, deletes=True),
                    partial(IncomingMirrored, rows=table.rows),
                    verbatim=[
                        n for n, each in run.table.columns.items() if is_changed_by_checks(each) and n not in checked
                    ],
                    may_be_verbatim=lambda name: name not in checked,
                )
            note_changes(run)
        self.reports[table.name] = report
        log.info("%s", report.receipt_for_log)

    def _deal_with_unlisted(self, tables: SourceTables, known: dict[str, MirroredTable]) -> None:
        """Refuse each table that the source should have and has not, and close the books of those that are given up."""
        for name in dict.fromkeys([*known, *self.mirror.named_tables]):
            if name in tables:
                continue
            source, own = f"{self.mirror.source}.{name}", known.get(name)
            with self.warehouse.connect() as connection, translated_errors(source):
                is_stored = own is not None and own.is_own and find_table(connection, own.name) is not None
            if name in self.mirror.named_tables:
                self._refuse(name, Refusal(f"There is no table {source}; correct tables=, or take it out of that"))
            elif own and is_stored and self.mirror.takes(name):
                problem = f"{source} has gone, or was renamed; run the statement, or put it in skip= to keep {own.name}"
                self._refuse(name, Refusal(problem, f"drop table {own.name};"))
            elif own and own.has_failed:
                self._record(name, None)
        found = [*tables.readable, *tables.refused, *self.errors]
        for pattern in self.mirror.tables:
            if not any(matches_any(name, [pattern]) for name in found):
                log.warning("tables= has %s, which matches no table that is mirrored", pattern)

    def _known_tables(self) -> dict[str, MirroredTable]:
        with self.warehouse.connect() as connection, translated_errors(self.mirror.into):
            if self.is_dry_run:
                schema.refuse_if_outdated(connection)
                if not schema.stored_version(connection):
                    return {}
            schema.upgrade_ledger(connection)
            return mirrors.tables_of(connection, self.mirror, self.task)

    def _destination(self, table: str, personal: Sequence[str] = ()) -> Destination:
        options = replace(_OPTIONS, history=self.mirror.keeps_history_of(table), personal=personal or None)
        return Destination(self.warehouse, quote(self.mirror.into, table), options, self.task, self.is_dry_run)

    def _feed(self, table: str) -> Feed:
        return Feed(self.mirror.conn_id, f"{self.mirror.source}.{table}", selector=MIRROR)

    def _refuse(self, table: str, refusal: Refusal) -> None:
        self.errors[table] = refusal
        log.error("%s", refusal)
        self._record(table, refusal)

    def _record(self, table: str, error: LoadError | None) -> None:
        if not self.is_dry_run:
            feed = self._feed(table)
            record_run_without_table(self._destination(table), feed, RunReport(feed.location), error)

    @contextmanager
    def _sparing_the_others(self, table: str) -> Iterator[None]:
        """Keep a table's error for the end of the run. Even an outage may be the table's own, such as a held lock."""
        self.warehouse.stop_if_cancelled()
        try:
            yield
        except LoadError as error:
            self.errors[table] = error
            log.error("%s", error)
            with self.warehouse.connect():  # If the warehouse is down, this raises and so ends the run.
                pass

    @contextmanager
    def _failure_recorded_for_each_table(self) -> Iterator[None]:
        """Have the page show a source that could not be read at all on the row of each of its tables."""
        try:
            yield
        except LoadError as error:
            with suppress(LoadError), self.warehouse.connect():
                for name, known in self._known_tables().items():
                    if self.mirror.takes(name) and known.is_own:
                        self._record(name, error)
            raise

    def _raise_errors(self) -> None:
        if not self.errors:
            return
        kind = Outage if any(isinstance(each, Outage) for each in self.errors.values()) else Refusal
        first, total = next(iter(self.errors.values())), len(self.errors) + len(self.reports)
        headline = f"{len(self.errors)} of the {total} tables of {self.mirror.source} did not load"
        others = list(self.errors.values())[1:_REFUSALS_SHOWN]
        raise kind(f"{headline} ({listed(self.errors, 5)}): {first.headline}", *first.details, *map(str, others))


def _refusal_to_take_over(connection: Connection, table: SourceTable, known: MirroredTable | None) -> Refusal | None:
    """The refusal for a table that is not the mirror's own, unless it is missing or empty."""
    if (known and known.is_own) or not find_table(connection, table.definition.table):
        return None
    stored = read_table(connection, table.definition.table)
    if is_empty(connection, stored):
        return None
    return Refusal(
        f"{stored.name} has rows that the mirror of {table.definition.name} did not bring; give into= another schema, "
        "put the table in skip=, or run the statement",
        f"drop table {stored.name};",
    )
