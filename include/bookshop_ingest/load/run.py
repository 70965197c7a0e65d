"""One run of a feed, which is in the ledger whatever comes of it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psycopg

from bookshop_ingest.cells.deliveries import digest_of
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.common.masking import mask_secrets
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import sparing_collections
from bookshop_ingest.common.receipt import Receipt, combine
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.table import Table
from bookshop_ingest.load.agreement import look_closer
from bookshop_ingest.postgres import ddl, witnesses
from bookshop_ingest.postgres.catalogue import foreign_key, hold_definition, is_empty, read_table
from bookshop_ingest.postgres.database import Connection, Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.ledger import expiry, feeds, rejects, tables, verdicts
from bookshop_ingest.postgres.ledger.entries import Feed, Task
from bookshop_ingest.postgres.ledger.feeds import KnownFeed
from bookshop_ingest.postgres.ledger.verdicts import Verdict
from bookshop_ingest.postgres.stage import FallingVersions
from bookshop_ingest.postgres.table_files import prepare_table
from bookshop_ingest.postgres.witnesses import TableState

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


class FeedRun:
    """Use it as `with FeedRun(destination, feed).recorded() as run`.

    :param is_whole: the run sees all that the feed has to offer, as one that is given a single file does not
    """

    table: Table
    table_id: int
    state: TableState
    known: KnownFeed
    other_feeds: list[KnownFeed]
    id: int

    def __init__(self, destination: Destination, feed: Feed, source: str = "", *, is_whole: bool = True) -> None:
        self.destination, self.feed = destination, feed
        self.warehouse, self.options = destination.warehouse, destination.options
        self.source = source or feed.location
        self.receipts: list[Receipt] = []
        self.notes: list[str] = []
        self.closer_looks = 0
        self.falling_versions: FallingVersions | None = None
        self.is_deferred = False
        self.verdicts: list[Verdict] = []
        self.usual_size: tuple[float, int] | None = None
        self.has_open_rejects = False
        self.is_whole = is_whole
        self.children: list[ChildTable] = []
        self._connection = ExitStack()

    @property
    def receipt(self) -> Receipt:
        """The sum of the run's loads so far."""
        return combine(self.receipts, table=self.table.name, source=self.source, notes=self.notes)

    @property
    def foreign_columns(self) -> set[str]:
        return {name for other in self.other_feeds for name in other.columns} - set(self.known.columns)

    @property
    def settings(self) -> str:
        """Changes whenever a row that was rejected might now load."""
        fingerprints = [table.fingerprint for table in (self.table, *(child.table for child in self.children))]
        return digest_of([*fingerprints, self.options.for_values])[:16]

    def verdicts_on(self, source: str, etag: str | None) -> list[Verdict]:
        return [each for each in self.verdicts if (each.source, each.etag) == (source, etag)]

    @contextmanager
    def recorded(self) -> Iterator[FeedRun]:
        with (
            translated_errors(ddl.table_name(self.destination.target)),
            sparing_collections(),
            ExitStack() as whole_run,
        ):
            whole_run.push(self._connection)
            if self.destination.is_dry_run:
                connection = whole_run.enter_context(self.warehouse.connect())
                whole_run.enter_context(connection.transaction(force_rollback=True))
            self._connection.enter_context(self.warehouse.connect())
            try:
                with translated_errors(ddl.table_name(self.destination.target)):
                    self._start()
                    yield self
            except BaseException as error:
                self._record_failure(error)
                raise
            if not self.is_deferred:
                self._note_children()
                self._finish("success")

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Hold no connection while something slow goes on."""
        self._connection.close()
        yield
        self._connection.enter_context(self.warehouse.connect())

    @contextmanager
    def locked(self, *, is_start: bool = False) -> Iterator[Connection]:
        """A transaction in which no other load writes to the table, and `table` and `state` are as they stand."""
        with self.warehouse.connect() as connection, locked_transaction(connection, self.table.name):
            hold_definition(connection, self.table)
            self.state = witnesses.read_state(connection, self.table, self.table_id)
            if self.state.fingerprint != self.table.fingerprint:
                self._read_table(connection, read_table(connection, self.table.name))
            # A table that is empty only because nothing has loaded into it yet has lost nothing.
            if not self.state.agrees and (is_start or self.state.has_sign or not self.state.is_empty):
                self.notes += filter(None, [look_closer(connection, self.table, self.table_id, self.state)])
                self.closer_looks += 1
                self.state = witnesses.read_state(connection, self.table, self.table_id)
            yield connection

    def _start(self) -> None:
        with self.warehouse.connect() as connection:
            self._read_table(connection, prepare_table(connection, self.destination.target, self.notes))
            self._open_entry(connection, self.table_id)
            self.verdicts = verdicts.standing(connection, self.known.feed_id)
            self.has_open_rejects = rejects.are_any_open(connection, self.known.feed_id)
            self.receipts += feeds.unreported_receipts(connection, self.known.feed_id, self.destination.task)
        if self.options.reload or not self.state.agrees:
            # Under the lock no load is under way, so every later one has a higher transaction id.
            with self.locked(is_start=True):
                if self.options.reload:
                    self.falling_versions = FallingVersions(self.id, self.state.next_transaction)
        if self.options.children:
            self._prepare_children()

    def _prepare_children(self) -> None:
        with self.warehouse.connect() as connection:
            for path, written in (self.options.children or {}).items():
                table = prepare_table(connection, ddl.resolve_table(written, self.destination.folders), self.notes)
                self.children.append(ChildTable(path, table, foreign_key(connection, table, self.table)))
                had_rows = self.known.children.get(table.name)
                lacks_rows = had_rows is None or (had_rows and is_empty(connection, table))
                if lacks_rows and self.is_whole and not self.state.is_empty:
                    self.notes.append(
                        f"{table.name} is new to this feed or has been emptied, so its parents load again"
                    )
                    self.options = replace(self.options, reload=True)
            # A new child's foreign key has put triggers on this table.
            self._read_table(connection, read_table(connection, self.table.name))
        if len({child.table.oid for child in self.children}) < len(self.children):
            raise Refusal(
                "children= gives two lists the same table, where each would replace the other; give each its own"
            )

    def _note_children(self) -> None:
        if self.is_whole and (self.children or self.known.children):
            with self.warehouse.connect() as connection:
                have_rows = {child.table.name: not is_empty(connection, child.table) for child in self.children}
                feeds.note_children(connection, self.known.feed_id, have_rows)

    def _read_table(self, connection: Connection, table: Table) -> None:
        if table.may_hide_rows:
            raise Refusal(
                f"Row security may hide rows of {table.name} from the loader, which must see them all; "
                "give its role a policy `using (true)`, or BYPASSRLS"
            )
        self.table, self.table_id = table, tables.identify(connection, table)
        self.state = witnesses.read_state(connection, table, self.table_id)

    def _open_entry(self, connection: Connection, table_id: int) -> None:
        self.known, self.other_feeds = feeds.identify(connection, table_id, self.feed)
        self.id = feeds.start_run(connection, self.known.feed_id, self.source, self.destination.task)

    def _finish(self, outcome: str, error: str | None = None, *, has_seen_all: bool = True) -> None:
        with self.warehouse.connect() as connection:
            feeds.finish_run(connection, self.id, outcome, self.receipt if hasattr(self, "table") else None, error)
            if has_seen_all:
                feeds.end_problems(connection, self.known.feed_id, self.id, None if self.is_whole else self.source)
            expiry.prune(connection)

    def _record_failure(self, error: BaseException) -> None:
        text = str(error) if isinstance(error, LoadError) else mask_secrets(f"{type(error).__name__}: {error}")[:500]
        is_refusal = isinstance(error, Refusal)
        with suppress(Refusal):  # The ledger may be newer than this code, or the table's name no name at all.
            try:
                with self.warehouse.connect() as connection:
                    if not hasattr(self, "id"):
                        name = ddl.table_name(self.destination.target)
                        self._open_entry(connection, tables.identify_by_name(connection, name))
                    has_seen_all = is_refusal and getattr(error, "load_id", None) is not None
                    self._finish(
                        "refused" if is_refusal else "failed", text.replace("\0", ""), has_seen_all=has_seen_all
                    )
            except (psycopg.Error, Outage):
                log.warning("The ledger could not be told of this failure")
