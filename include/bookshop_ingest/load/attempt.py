"""One load: rows, rejects, progress and ledger entry, in one transaction."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any

import psycopg

from bookshop_ingest.cells.batches import Batch, FormatRules, Source
from bookshop_ingest.common.errors import Doubt, LoadError, Outage, Refusal, room_on_disk
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.common.receipt import COUNTS, Receipt
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.deletions import with_deletions
from bookshop_ingest.contract.mapping import Mapper, Plan, keyless
from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.contract.rows import Accepted, RowChecker
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.load.modes import Changes, Mode, NotNew, NotYet
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.silence import check_size
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.database import Connection, translated_errors
from bookshop_ingest.postgres.ledger import feeds, loads, rejects, verdicts
from bookshop_ingest.postgres.stage import STAGE, Stage
from bookshop_ingest.postgres.witnesses import Witness

log = logging.getLogger(__name__)


class Load:
    """A load from its start, which comes before its source is fetched, to its ledger entry.

    :param etag: tells one version of the source from another, where that is known beforehand
    :param options: in place of the run's
    """

    def __init__(self, run: FeedRun, source_name: str, etag: str | None = None, options: Options | None = None) -> None:
        self.run, self.source_name, self.options = run, source_name, options or run.options
        self.mapper = Mapper(run.table, self.options)
        self.context = self.mapper.context()
        self._verdicts = [verdict for verdict in run.verdicts_on(source_name, etag) if verdict.guard]
        self.context.accepted = {str(verdict.guard) for verdict in self._verdicts}
        self._etag = etag
        # Its rows close the rejects of deliveries that came no later than this, or of all if it is None.
        self.arrived_at: datetime | None = None
        self._started_at, self._clock = datetime.now(UTC), time.monotonic()
        self._rejects = Rejects()
        self._checker: RowChecker | None = None
        self._spools = ExitStack()
        self._loaded: Stage | None = None
        self._checked_ahead: Spool[Accepted] | None = None

    @contextmanager
    def resources(self) -> Iterator[None]:
        with self._rejects, self._spools:
            yield

    @contextmanager
    def failures_recorded(self) -> Iterator[None]:
        with self.resources():
            try:
                with translated_errors(self.run.table.name), room_on_disk(self.source_name):
                    yield
            except LoadError as error:
                self._record_failure(error)
                raise

    def load(self, source: Source, progress: Progress) -> None:
        """Load the source unless it is done, and add the receipt to the run's."""
        try:
            with self.run.locked() as connection:
                if progress.is_done(connection):
                    raise NotYet("Already loaded")
                receipt = self._load(connection, with_deletions(source, self.run.options.deleted_path), progress)
                self.run.warehouse.stop_if_cancelled()
        except NotYet as reason:
            self.run.notes.append(str(reason))
        else:
            self.run.receipts.append(receipt)

    def stage_aside(self, connection: Connection, source: Source, stage: str) -> None:
        """Put a source's keyed rows into a stage of their own, only to be compared with."""

        def put_aside(checker: RowChecker, batches: Iterable[Batch]) -> None:
            if not checker.plan.key:
                raise keyless(self.run.table, source.name, need="a snapshot cannot tell which rows are gone")
            with connection.transaction():
                self._writer(connection, checker, 0).stage(batches, stage)

        self.options = replace(self.options, max_rejected=float("inf"), children=None)
        with self.resources():
            self._read_through(with_deletions(source, self.options.deleted_path), put_aside, keeps_rejected_keys=True)

    def check_ahead(self, source: Source, *, keeps_rejected_keys: bool) -> None:
        """Check records while more of them arrive, so that the transaction has only to write them."""
        checked = self._spools.enter_context(Spool[Accepted]())

        def keep(checker: RowChecker, batches: Iterable[Batch]) -> None:
            if not checker.plan.key:  # A wrong table should not cost the whole read.
                raise keyless(self.run.table, source.name)
            checked.clear()
            for accepted in checker.accepted(batches, to_the_end=self.run.destination.is_dry_run):
                checked.append(accepted)
            self._checked_ahead = checked

        self._read_through(with_deletions(source, self.options.deleted_path), keep, keeps_rejected_keys)

    def _read_through(
        self, source: Source, take: Callable[[RowChecker, Iterable[Batch]], None], keeps_rejected_keys: bool = False
    ) -> None:
        """Give a source's batches and their checker to `take`, and again for as long as that asks for a reread."""
        self._meet(source)
        while True:
            with suppress(Reread):
                batches = source.read(self.context)
                if first := next(batches, None):
                    checker = self._new_checker(self.mapper.plan(first, source), first.rules, keeps_rejected_keys)
                    take(checker, chain([first], batches))
                return

    def _meet(self, source: Source) -> None:
        """Start to learn how a source spells its values, which holds for all passes over it."""
        self._converters = Converters(source, self.options, self.context)
        children = self.run.children if self.options.children else ()
        self._children = [self._spools.enter_context(ChildRows(each, self._converters)) for each in children]

    def _new_checker(self, plan: Plan, rules: FormatRules, keeps_rejected_keys: bool) -> RowChecker:
        self._rejects.clear()
        for child in self._children:
            child.clear()
        self._checker = RowChecker(
            plan,
            rules,
            self.mapper,
            self._converters,
            self._rejects,
            keeps_rejected_keys=keeps_rejected_keys,
            lists=self._children,
        )
        return self._checker

    def _load(self, connection: Connection, source: Source, progress: Progress) -> Receipt:
        if self.mapper.table is not self.run.table:
            self.mapper, self._checked_ahead = Mapper(self.run.table, self.options), None
            self.context.names = self.mapper.names
            self.context.type_for, self.context.column_for = self.mapper.type_for, self.mapper.column_for
        load_id = loads.next_load_id(connection)
        result: Changes | NotNew
        try:
            result, entry = self._write(connection, source, progress, load_id)
        except NotNew as reason:
            self.context.note(str(reason))
            self._rejects.clear()
            result, entry, self._checker = reason, {"outcome": "skipped"}, None

        receipt = self._receipt(load_id, result if isinstance(result, Changes) else Changes())
        if not receipt.balances:
            raise Outage(
                f"{source.name}: the rows that {receipt.table} took do not add up to those read; "
                "look for a trigger that drops rows, or another writer",
                str(receipt),
            )
        entry |= progress.advance(connection, load_id, result, self._checker)
        if watermark := entry.get("watermark"):
            number = entry["bookmark"]["number"]
            receipt = replace(
                receipt, watermark=watermark.astimezone(UTC).isoformat() if number is None else str(number)
            )
        self._record(connection, receipt, entry)
        if self._verdicts:
            verdicts.use_up(connection, [verdict.load_id for verdict in self._verdicts])
        return receipt

    def _write(
        self, connection: Connection, source: Source, progress: Progress, load_id: int
    ) -> tuple[Changes, dict[str, Any]]:
        """The changes, and values for the load's row in the ledger."""
        if self._checked_ahead is None:
            self._meet(source)
        converters, children = self._converters, self._children
        may_copy_directly = True
        while True:
            batches = source.read(self.context)
            first = next(batches, None)
            if first is None:
                self._check_size(connection, progress, 0)
                return Changes(), {"outcome": "success"}
            # What was checked ahead serves the first pass alone.
            checked, self._checked_ahead = self._checked_ahead, None
            checker = None if checked is None else self._checker
            plan = checker.plan if checker else self.mapper.plan(first, source)
            mode = progress.mode(connection, plan, self.mapper, first)
            checker = checker or self._new_checker(plan, first.rules, mode.needs_rejected_keys)
            writer = replace(self._writer(connection, checker, load_id, children), checked=checked)
            wanted = (batch for batch in chain([first], batches) if batch.part not in mode.left_out)
            is_direct = (
                may_copy_directly
                and writer.can_copy_directly
                and mode.can_copy_directly(writer, is_empty=self.run.state.is_empty)
            )
            try:
                with connection.transaction():
                    changes = (
                        Changes(inserted=writer.copy_directly(wanted)) if is_direct else mode.write(writer, wanted)
                    )
                    self._refuse_renamed_field(first.rules)
                    progress.approve(changes)
                    self._check_size(connection, progress, checker.read)
            except Reread:
                continue
            except psycopg.IntegrityError:
                if not is_direct:
                    raise
                may_copy_directly = False  # The stage can tell which rows are at fault.
                continue
            self.mapper.add_notes(self.context)
            for child in children:
                child.add_notes()
            entry = self._remember(connection, writer) | {"witness": self._take_witness(writer, mode, changes)}
            if plan.key and not first.rules.later_wins:
                # After a direct COPY, the table holds just what a stage would.
                name = self.run.table.name if is_direct else STAGE
                self._loaded = Stage(connection, self.run.table, [], {}, plan.key, plan.version, load_id, name=name)
            if self._rejects.count:
                entry["reading"] = {"rules": asdict(converters.rules), "conventions": converters.settled}
            return changes, entry | {"is_sized": progress.is_sized}

    def _check_size(self, connection: Connection, progress: Progress, rows: int) -> None:
        if progress.is_sized:
            check_size(connection, self.run, self.source_name, rows, self.context)

    def _refuse_renamed_field(self, rules: FormatRules) -> None:
        known = self.run.known
        if self._checker and self._checker.steady is not None and not rules.has_fixed_fields:
            self.mapper.refuse_renamed(self.source_name, known.steady_columns or (), known.other_names)

    def _writer(
        self, connection: Connection, checker: RowChecker, load_id: int, children: Sequence[ChildRows] = ()
    ) -> Writer:
        run = self.run
        return Writer(
            connection,
            checker,
            load_id,
            run.foreign_columns,
            run.warehouse.stop_if_cancelled,
            run.destination.is_dry_run,
            children,
            partial(self._close_rejects, connection) if run.has_open_rejects and load_id else None,
        )

    def _close_rejects(self, connection: Connection, stage: Stage) -> None:
        stage.close_rejects(rejects.open_loads_before(connection, self.run.known.feed_id, self.arrived_at))

    def _remember(self, connection: Connection, writer: Writer) -> dict[str, Any]:
        """Keep what later loads need to know of this one's columns. Returns values for its row in the ledger."""
        known = self.run.known.having_seen(self.mapper.filled, writer.checker.steady, self.mapper.unknown)
        if known != self.run.known:
            feeds.remember(connection, known)
            self.run.known = known
        return {
            "outcome": "success",
            "columns": [column.name for column in writer.columns],
            "is_partial": writer.plan.has_deletions or writer.checker.rules.absent_is_unchanged,
            "ends_with_line_end": self.context.ends_with_line_end,
        }

    def _take_witness(self, writer: Writer, mode: Mode, changes: Changes) -> dict[str, Any] | None:
        """How to find the load's rows again, if it wrote any."""
        run, connection = self.run, writer.connection
        if changes.places or (changes.places is None and changes.inserted):
            hashed = writer.witnessed(has_new_rows=bool(changes.inserted))
            hashes = witnesses.take(connection, run.table, run.table_id, hashed, changes.places)
            is_conclusive = bool(changes.inserted) and not mode.deletes_missing_keys
            return self._witness(writer, changes, hashes, is_conclusive=is_conclusive) if hashes else None
        if changes.deleted:
            witnesses.renew_sign(connection, run.table, run.table_id, newest=False)
        return None

    def _witness(self, writer: Writer, changes: Changes, hashes: list[int], *, is_conclusive: bool) -> dict[str, Any]:
        types = [(column.name, column.type.sql) for column in writer.witnessed(has_new_rows=bool(changes.inserted))]
        return asdict(Witness(types, hashes, bool(writer.plan.key), is_conclusive))

    def _receipt(self, load_id: int, changes: Changes) -> Receipt:
        return Receipt(
            table=self.run.table.name,
            source=self.source_name,
            load_ids=(load_id,),
            read=self._checker.read if self._checker else 0,
            inserted=changes.inserted,
            updated=changes.updated,
            unchanged=changes.unchanged,
            superseded=changes.superseded,
            deleted=changes.deleted,
            children=changes.children,
            rejected=self._rejects.count,
            encoding=self.context.encoding,
            notes=tuple(self.context.notes),
            seconds=round(time.monotonic() - self._clock, 3),
        )

    def _record(self, connection: Connection, receipt: Receipt, entry: dict[str, Any]) -> None:
        [load_id] = receipt.load_ids
        entry = {
            "load_id": load_id,
            "table_name": receipt.table,
            "table_id": self.run.table_id,
            "feed_id": self.run.known.feed_id,
            "feed_run_id": self.run.id,
            "started_at": self._started_at,
            "etag": self._etag,
            "settings": self.run.settings,
            "comes_again": self.run.is_whole,
            "notes": list(receipt.notes),
            "children": receipt.children or None,
            "reject_causes": self._rejects.summary(),
            **{name: getattr(receipt, name) for name in (*COUNTS, "source", "encoding")},
            **entry,
        }
        if self._checker and receipt.rejected:
            holder = loads.same_refusal(connection, entry) if entry["outcome"] == "refused" else None
            entry |= {"rejects_load_id": holder, "has_rejects": not holder}
            if not holder:
                rejects.store(connection, load_id, self._rejects, self._checker.source.parts)
            if entry["outcome"] == "success":
                if self._loaded:  # A reject whose key has loaded from another row of the source is a repeated key.
                    self._loaded.close_rejects([load_id])
                if self.run.has_open_rejects:
                    rejects.close_repeated(connection, load_id, self.run.known.feed_id, self.arrived_at)
                self.run.has_open_rejects = True
        loads.record(connection, self.run.destination.task, entry)

    def _record_failure(self, error: LoadError) -> None:
        outcome = "refused" if isinstance(error, Refusal) else "failed"
        if outcome == "failed":
            self._rejects.clear()  # The retry will find them again.
        try:
            with self.run.warehouse.connect() as connection, connection.transaction():
                receipt = self._receipt(loads.next_load_id(connection), Changes())
                error.name_load(receipt.load_ids[0])
                guard = error.guard.value if isinstance(error, Doubt) else None
                self._record(
                    connection, receipt, {"outcome": outcome, "error": str(error).replace("\0", ""), "guard": guard}
                )
        except (psycopg.Error, LoadError):
            log.warning("The ledger could not be told of this failure")
