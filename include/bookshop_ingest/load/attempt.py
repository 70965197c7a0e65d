"""One load: reading its source, having a mode write the rows, and recording what came of it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain

import psycopg

from bookshop_ingest.cells.batches import Batch, FormatRules, Source
from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import LoadError, Outage, Refusal, room_on_disk
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.deletions import with_deletions
from bookshop_ingest.contract.mapping import ColumnPlan, Mapper, keyless
from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.contract.rows import CheckedRows, RowChecker
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.ledger import loads, rejects
from bookshop_ingest.ledger.loads import Origin, Outcome
from bookshop_ingest.load import recording, unchanged
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.modes import Changes, Mode, NoLoad
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.silence import check_size
from bookshop_ingest.load.tracing import Tracer
from bookshop_ingest.load.unchanged import RowCache
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import translated_errors

log = logging.getLogger(__name__)


class Load(ExitStack):
    """A load from its start, which comes before its source is fetched, to its row in the ledger.

    `write` and then one of the `record` methods are called under the table's lock, within one savepoint.

    :param options: in place of the run's
    :param started_at: when its source began to be read, if that was earlier than now
    """

    def __init__(
        self,
        run: FeedRun,
        source_name: str,
        *,
        guards: Guards | None = None,
        options: Options | None = None,
        started_at: datetime | None = None,
    ) -> None:
        super().__init__()
        self.run, self.source_name, self.options = run, source_name, options or run.options
        self.guards = guards or Guards()
        self.mapper = Mapper(run.table, self.options)
        self.context = self.mapper.context()
        self.rejects = self.enter_context(Rejects())
        self.checker: RowChecker | None = None
        self.written: tuple[Writer, Mode] | None = None
        self._started_at, self._clock = started_at or datetime.now(UTC), time.monotonic()
        self._checked_ahead: Spool[CheckedRows] | None = None

    @contextmanager
    def errors_translated(self) -> Iterator[None]:
        with translated_errors(self.run.table.name), room_on_disk(self.source_name):
            yield

    @contextmanager
    def failure_recorded(self) -> Iterator[None]:
        """Record any error in a transaction of its own, for a load that does not share its transaction with others."""
        with self:
            try:
                with self.errors_translated():
                    yield
            except LoadError as error:
                self.record_failure_afterwards(error, Origin())
                raise

    # Reading.

    def check_ahead(self, source: Source, *, keeps_rejected_keys: bool) -> None:
        """Check records while more of them arrive, so that the transaction has only to write them."""
        checked = self.enter_context(Spool[CheckedRows]())

        def keep(checker: RowChecker, batches: Iterable[Batch]) -> None:
            if not checker.plan.key:  # A wrong table should not cost the whole read.
                raise keyless(self.run.table, source.name)
            checked.clear()
            for accepted in self._accepted(checker, batches):
                checked.append(accepted)
            self._checked_ahead = checked

        self._read_through(source, keep, keeps_rejected_keys)

    def stage_aside(self, connection: Connection, source: Source) -> str | None:
        """Put a source's keys into a stage of their own, only to be compared with, and return its name."""
        stage_name = None

        def put_aside(checker: RowChecker, batches: Iterable[Batch]) -> None:
            nonlocal stage_name
            if not checker.plan.key:
                raise keyless(self.run.table, source.name, need="a snapshot cannot tell which rows are gone")
            with connection.transaction():
                writer = replace(self._writer(connection, checker, 0, lambda rows: None), purpose="aside")
                stage_name = writer.stage(batches, Order()).name

        self._read_through(source, put_aside, keeps_rejected_keys=True)
        return stage_name

    def _read_through(
        self, source: Source, take: Callable[[RowChecker, Iterable[Batch]], None], keeps_rejected_keys: bool
    ) -> None:
        """Give a source's batches and their checker to `take`, and again for as long as that asks for a reread."""
        source = self._start_reading(source)
        while True:
            with suppress(Reread):
                batches = source.read(self.context)
                if first := next(batches, None):
                    checker = self._new_checker(self.mapper.plan(first, source), first.rules, keeps_rejected_keys)
                    take(checker, chain([first], batches))
                return

    def _start_reading(self, source: Source) -> Source:
        """Set up the converters, which keep what they learn of the source's spelling through every reread."""
        source = with_deletions(source, self.options.deleted_path)
        if self.mapper.table is not self.run.table:
            self.mapper, self._checked_ahead = Mapper(self.run.table, self.options), None
            self.context.names = self.mapper.names
            self.context.type_for, self.context.column_for = self.mapper.type_for, self.mapper.column_for
        if self._checked_ahead is None:
            self.converters = Converters(source, self.options, self.context)
            children = self.run.children if self.options.children else ()
            self._children = [self.enter_context(ChildRows(each, self.converters)) for each in children]
        return source

    def _new_checker(self, plan: ColumnPlan, rules: FormatRules, keeps_rejected_keys: bool) -> RowChecker:
        self.rejects.clear()
        self.rejects.leaves_out = self.run.erased
        for child in self._children:
            child.clear()
        self.checker = RowChecker(
            plan,
            rules,
            self.mapper,
            self.converters,
            self.rejects,
            keeps_rejected_keys=keeps_rejected_keys,
            lists=self._children,
        )
        return self.checker

    def _accepted(self, checker: RowChecker, batches: Iterable[Batch]) -> Iterator[CheckedRows]:
        return checker.accepted(batches, to_the_end=self.run.destination.is_dry_run)

    # Writing.

    def write(
        self,
        connection: Connection,
        load_id: int,
        source: Source,
        choose_mode: Callable[[ColumnPlan], Mode],
        roll_back: Callable[[], None],
        *,
        is_long: bool = False,
    ) -> Changes | NoLoad:
        """Read the source and have a mode write its rows, starting again whenever a first guess proves wrong.

        :param roll_back: goes back to the load's savepoint, for when it must start again
        :param is_long: the source is large enough to gain by the cache of its table's rows
        """
        source, may_copy_directly, may_consult = self._start_reading(source), True, True
        while True:
            batches = source.read(self.context)
            if (first := next(batches, None)) is None:
                return Changes()
            # What was checked ahead serves the first pass alone.
            checked, self._checked_ahead = self._checked_ahead, None
            checked = checked if self.rejects.leaves_out == self.run.erased else None
            checker = self.checker if checked is not None else None
            plan = checker.plan if checker else self.mapper.plan(first, source)
            mode = choose_mode(plan)
            checker = checker or self._new_checker(plan, first.rules, mode.needs_rejected_keys)
            writer = self._writer(connection, checker, load_id, mode.on_rows, checked)
            if is_long and mode.passes_over_equal_rows and unchanged.suits(self.run.table, plan):
                cache = RowCache(connection, self.run.table, self.run.table_id, plan, may_consult=may_consult)
                writer.cache = self.enter_context(cache)
            wanted = (batch for batch in chain([first], batches) if batch.part not in mode.left_out)
            is_direct = (
                may_copy_directly
                and writer.can_copy_directly
                and mode.can_copy_directly(writer, is_empty=self.run.is_empty)
            )
            try:
                with self._constraints_checked(connection):
                    changes = (
                        Changes(inserted=writer.copy_directly(wanted)) if is_direct else mode.write(writer, wanted)
                    )
            except Reread as reason:
                roll_back()
                may_consult &= not isinstance(reason, unchanged.CacheMisled)
            except psycopg.IntegrityError:
                if not is_direct:
                    raise
                roll_back()
                may_copy_directly = False  # The stage can tell which rows are at fault.
            else:
                self.written = writer, mode
                return changes

    @contextmanager
    def _constraints_checked(self, connection: Connection) -> Iterator[None]:
        """Have deferred constraints object at the end of this load, and not of a transaction which it shares."""
        if self.run.table.may_defer_checks:
            connection.queue("set constraints all deferred")
        yield
        if self.run.table.may_defer_checks:
            connection.execute("set constraints all immediate")

    def _writer(
        self,
        connection: Connection,
        checker: RowChecker,
        load_id: int,
        on_rows: Callable[[CheckedRows], None],
        checked: Iterable[CheckedRows] | None = None,
    ) -> Writer:
        return Writer(
            connection=connection,
            checker=checker,
            rows=partial(self._accepted, checker) if checked is None else lambda batches: checked,
            tracer=self.enter_context(Tracer(self.run.table, checker.plan, on_rows)),
            load_id=load_id,
            guards=self.guards,
            foreign_columns=self.run.foreign_columns,
            stop_if_cancelled=self.run.warehouse.stop_if_cancelled,
            child_rows=self._children,
        )

    # Recording.

    def record(
        self, connection: Connection, load_id: int, changes: Changes, origin: Origin, *, is_mending: bool = False
    ) -> Receipt:
        """Make the last checks, which may still refuse the load, and add it to the ledger.

        :param is_mending: the source has loaded before, so its rejects are known and count as unchanged
        """
        if is_mending:
            changes = replace(changes, unchanged=changes.unchanged + self.rejects.count + self.rejects.erased)
            self.rejects.clear()
        if left_out := self.rejects.erased:
            changes = replace(changes, superseded=changes.superseded + left_out)
            self.context.note(f"Rows of what has been erased, left out: {left_out:,}")
        if origin.is_sized:
            check_size(
                connection,
                self.run,
                self.source_name,
                self.checker.read if self.checker else 0,
                self.context,
                self.guards,
            )
        if self.written:
            self._refuse_renamed_field(self.written[0].checker)
            self.mapper.add_notes(self.context)
            for child in self._children:
                child.add_notes()
        receipt = self._receipt(
            load_id, changes, children=recording.count_children(self.run, self.written and self.written[0])
        )
        if not receipt.balances:
            raise Outage(
                f"{self.source_name}: the rows that {receipt.table} took do not add up to those read; "
                "look for a trigger that drops rows, or another writer",
                str(receipt),
            )
        outcome = Outcome(outcome="success")
        if self.written:
            outcome = recording.leave_evidence(self.run, *self.written, changes, origin)
            recording.keep_states(self.run, *self.written, changes, origin.valid_from or self._started_at)
        if self.rejects.count:
            reading = {"rules": asdict(self.converters.rules), "conventions": self.converters.settled}
            outcome = replace(outcome, reading=reading, reject_causes=self.rejects.summary(), has_rejects=True)
        loads.record(connection, receipt, self.run.load_context(self._started_at), origin, outcome)
        loads.record_control_totals(connection, load_id, {} if is_mending else self.context.control_totals)
        return receipt

    def record_skip(self, connection: Connection, load_id: int, note: str, origin: Origin) -> Receipt:
        """Add a load that wrote nothing to the ledger."""
        self.context.note(note)
        self.rejects.clear()
        self.checker = None
        receipt = self._receipt(load_id, Changes())
        loads.record(connection, receipt, self.run.load_context(self._started_at), origin, Outcome(outcome="skipped"))
        return receipt

    def record_failure(self, connection: Connection, load_id: int, error: LoadError, origin: Origin) -> None:
        """Add a refused or failed load to the ledger. Its rejects are stored once, however often it is refused."""
        if not isinstance(error, Refusal):
            self.rejects.clear()  # The retry will find them again.
        if not self.run.destination.is_dry_run:  # Its id is rolled back, so no one could answer by it.
            error.name_load(load_id)
        receipt, context = self._receipt(load_id, Changes()), self.run.load_context(self._started_at)
        outcome = replace(Outcome.of(error), reject_causes=self.rejects.summary())
        if isinstance(error, Refusal):
            subject = [self.source_name, origin.etag or "", "" if self.run.is_whole else str(self.run.bounds)]
            self.run.refusals[digest_of(subject)] = error.headline
        if self.checker and receipt.rejected:
            holder = loads.same_refusal(connection, receipt, context, origin, outcome)
            outcome = replace(outcome, rejects_load_id=holder, has_rejects=not holder)
            if not holder:
                rejects.store(connection, load_id, self.rejects, self.checker.source.parts)
        loads.record(connection, receipt, context, origin, outcome)
        loads.record_control_totals(connection, load_id, self.context.control_totals)

    def record_failure_afterwards(self, error: LoadError, origin: Origin) -> None:
        """Record a failure in a new transaction, as the load's own has been rolled back."""
        try:
            with self.run.warehouse.connect() as connection, connection.transaction():
                self.record_failure(connection, loads.reserve_ids(connection)[0], error, origin)
        except (psycopg.Error, LoadError):
            log.warning("The ledger could not be told of this failure")

    def _refuse_renamed_field(self, checker: RowChecker) -> None:
        known = self.run.known
        if checker.steady is not None and not checker.rules.has_fixed_fields:
            self.mapper.refuse_renamed(self.source_name, known.steady_columns or (), known.other_names)

    def _receipt(self, load_id: int, changes: Changes, children: dict[str, dict[str, int]] | None = None) -> Receipt:
        return Receipt(
            table=self.run.table_name,
            source=self.source_name,
            load_ids=(load_id,),
            read=self.checker.read if self.checker else 0,
            inserted=changes.inserted,
            updated=changes.updated,
            unchanged=changes.unchanged,
            superseded=changes.superseded,
            deleted=changes.deleted,
            children=children or {},
            rejected=self.rejects.count,
            encoding=self.context.encoding,
            notes=tuple(self.context.notes),
            seconds=round(time.monotonic() - self._clock, 3),
        )
