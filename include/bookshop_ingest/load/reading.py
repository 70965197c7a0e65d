"""The first two steps of a load: reading its source in batches, and checking those against the table."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from bookshop_ingest.cells.batches import Batch, FormatRules, Source
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool, read_ahead
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.deletions import with_deletions
from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.known_lines import KnownLines
from bookshop_ingest.contract.mapping import ColumnPlan, Mapper, keyless
from bookshop_ingest.contract.rejects import Rejects, Withheld
from bookshop_ingest.contract.rows import CheckedRows, RowChecker
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.load.destination import Tables
from bookshop_ingest.load.run import FeedRun


@dataclass(frozen=True)
class Batches:
    """One pass over a source, of which the first batch has been read to learn its columns."""

    source: Source
    plan: ColumnPlan
    rules: FormatRules
    items: Iterator[Batch]


@dataclass(frozen=True)
class CheckedSource:
    """One pass over a source whose rows are checked as they are asked for.

    :param child_rows: these fill up while their parents are checked
    :param checked_ahead: the rows, if they were checked before the load began
    """

    checker: RowChecker
    batches: Iterable[Batch]
    child_rows: Sequence[ChildRows]
    reads_to_the_end: bool
    checked_ahead: Iterable[CheckedRows] | None = None

    @contextmanager
    def rows(self, known: KnownLines | None = None, *, on_two_threads: bool = False) -> Iterator[Iterable[CheckedRows]]:
        """The good rows, a batch at a time. With two threads, one starts to read at once while the other checks."""
        if self.checked_ahead is not None:
            yield self.checked_ahead
        elif on_two_threads:
            with closing(read_ahead([self.batches])) as batches:
                yield self.checker.accepted(batches, to_the_end=self.reads_to_the_end, known=known)
        else:
            yield self.checker.accepted(self.batches, to_the_end=self.reads_to_the_end, known=known)


class Reader(ExitStack):
    """Reads one load's source, as often as it takes, and gathers its rejects and notes.

    It is made before the source is fetched, so that a failure to fetch has a name and a time to be recorded under.

    :param options: in place of the run's
    :param started_at: when the source began to be read, if that was earlier than now
    """

    def __init__(
        self, run: FeedRun, name: str, *, options: Options | None = None, started_at: datetime | None = None
    ) -> None:
        super().__init__()
        self.name, self.options, self.started_at = name, options or run.options, started_at or datetime.now(UTC)
        self.mapper = Mapper(run.table, self.options)
        self.context = self.mapper.context()
        self.rejects = self.enter_context(Rejects())
        # That of the latest pass, if there has been one.
        self.checker: RowChecker | None = None
        self._tables, self._reads_to_the_end, self._clock = run.tables, run.destination.is_dry_run, time.monotonic()
        # These keep what they learn of the source's spelling from one pass to the next.
        self._converters: Converters | None = None
        self._child_rows: Sequence[ChildRows] = ()
        self._checked_ahead: Spool[CheckedRows] | None = None

    @property
    def rows_read(self) -> int:
        return self.checker.read if self.checker else 0

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._clock, 3)

    def read(self, source: Source, tables: Tables) -> Batches | None:
        """Start a pass from the top of the source. Returns None if it has not even a header."""
        if tables.table is not self._tables.table:
            self._start_over(tables)
        source = with_deletions(source, self.options.deleted_path)
        items = source.read(self.context)
        if (first := next(items, None)) is None:
            return None
        plan = (
            self.checker.plan if self.checker and self._checked_ahead is not None else self.mapper.plan(first, source)
        )
        return Batches(source, plan, first.rules, chain([first], items))

    def check(
        self, batches: Batches, erased: Erased | None, *, keeps_rejected_keys: bool, left_out: Collection[int] = ()
    ) -> CheckedSource:
        """Set up the checks for a pass.

        :param left_out: the parts of the source that are not to load
        """
        wanted = (batch for batch in batches.items if batch.part not in left_out)
        # What was checked ahead serves the first pass alone, and only if nothing has been erased since.
        checked, self._checked_ahead = self._checked_ahead, None
        if self.checker and checked is not None and self.rejects.leaves_out == erased:
            return CheckedSource(self.checker, wanted, self._child_rows, self._reads_to_the_end, checked)
        if not self._converters:
            self._converters = Converters(batches.source, self.options, self.context)
            children = self._tables.children if self.options.children else ()
            self._child_rows = [self.enter_context(ChildRows(each, self._converters)) for each in children]
        dropped = [name for name, column in (self.options.columns or {}).items() if column is None]
        self.rejects.start_again(erased, Withheld(dropped, self.mapper.is_withheld) if dropped else None)
        for child in self._child_rows:
            child.clear()
        self.checker = RowChecker(
            batches.plan,
            batches.rules,
            self.mapper,
            self._converters,
            self.rejects,
            keeps_rejected_keys=keeps_rejected_keys,
            lists=self._child_rows,
        )
        return CheckedSource(self.checker, wanted, self._child_rows, self._reads_to_the_end)

    def check_ahead(self, source: Source, erased: Erased | None, *, keeps_rejected_keys: bool) -> None:
        """Check records while more of them arrive, so that the load's transaction has only to write them."""
        spool = self.enter_context(Spool[CheckedRows]())
        while batches := self.read(source, self._tables):
            if not batches.plan.key:  # A wrong table should not cost the whole read.
                raise keyless(self._tables.table, source.name)
            spool.clear()
            with suppress(Reread), self.check(batches, erased, keeps_rejected_keys=keeps_rejected_keys).rows() as rows:
                for accepted in rows:
                    spool.append(accepted)
                self._checked_ahead = spool
                return

    def _start_over(self, tables: Tables) -> None:
        """Forget what was learnt against a table whose definition has changed meanwhile."""
        self._tables, self.mapper = tables, Mapper(tables.table, self.options)
        self.context.take_names_from(self.mapper.context())
        self._converters = self._checked_ahead = None
