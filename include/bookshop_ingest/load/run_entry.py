"""A run's row in the ledger, which says how it ended and closes the earlier problems that it has settled."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import psycopg

from bookshop_ingest.common.errors import Doubt, LoadError, Outage, Refusal, TableChanged
from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.ledger import expiry, feeds, loads, problems, traces
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.ledger.feeds import KnownFeed
from bookshop_ingest.ledger.loads import LoadContext, Origin, Outcome
from bookshop_ingest.ledger.problems import Problem
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.report import RunReport
from bookshop_ingest.postgres.connection import Connection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunEntry:
    """One row of `feed_runs`.

    :param is_routine: the run sees all that the feed has to offer, as a backfill or the load of one file does not
    :param known_feed: the feed as the ledger knew it when the run began
    """

    destination: Destination
    feed: Feed
    report: RunReport
    is_routine: bool
    table_id: int
    run_id: int
    known_feed: KnownFeed
    other_feeds: Sequence[KnownFeed]

    @classmethod
    def open(
        cls,
        connection: Connection,
        destination: Destination,
        feed: Feed,
        report: RunReport,
        table_id: int,
        *,
        is_routine: bool,
    ) -> RunEntry:
        known, others = feeds.identify(connection, table_id, feed, destination.task if is_routine else Task())
        run_id = feeds.start_run(connection, known.feed_id, report.source, destination.task)
        return cls(destination, feed, report, is_routine, table_id, run_id, known, others)

    def load_context(self, table_id: int, started_at: datetime, settings: str | None) -> LoadContext:
        """What the ledger is to say of where one of the run's loads belongs."""
        since, until = self.report.bounds or (None, None)
        return LoadContext(
            table_id=table_id,
            started_at=started_at,
            task=self.destination.task,
            feed_id=self.known_feed.feed_id,
            feed_run_id=self.run_id,
            settings=settings,
            is_routine_run=self.is_routine,
            since=since,
            until=until,
        )

    def succeed(self, connection: Connection) -> None:
        self._finish(connection, "success", None, self._settles)
        if self.report.receipts and self.report.receipt.notes:
            notes = feeds.notes_before(connection, self.known_feed.feed_id, self.run_id, self.destination.task)
            self.report.note_last_loads_notes(notes)

    def fail(self, connection: Connection, error: BaseException) -> None:
        if isinstance(error, Doubt) and error.load_id is None and not self.destination.is_dry_run:
            self._record_doubt(connection, error)
        outcome = "refused" if isinstance(error, Refusal) else "failed"
        self._finish(connection, outcome, _without_values(error), partial(self._settles_despite, error))

    def _finish(
        self, connection: Connection, outcome: str, error: str | None, settles: Callable[[Problem], bool]
    ) -> None:
        """Record the run's outcome, close the earlier problems that it `settles`, and prune the ledger."""
        receipt = self.report.receipt if self.report.tables else None
        feeds.finish_run(connection, self.run_id, outcome, receipt, error, self.report.waiting_files)
        earlier = problems.open_before(connection, self.known_feed.feed_id, self.run_id)
        problems.end(connection, [each.load_id for each in earlier if settles(each)], self.run_id)
        expiry.prune(connection)
        if self.report.receipts:
            traces.prune(connection, self.table_id)
        connection.flush()

    def _settles(self, problem: Problem) -> bool:
        """Whether this run ends an earlier problem, because it has loaded its source, met it again or found it gone."""
        source, bounds = self.report.source, self.report.bounds
        if problem.guard == Question.TABLE_CHANGED:
            return True
        if problem.is_of_a_range:
            return problem.source == source and bounds is not None and problem.lies_within(*bounds)
        if not self.is_routine:
            return problem.source == source and not (bounds and problem.is_routine_run)
        return self.report.has_looked_at(problem.source, self.feed.location)

    def _settles_despite(self, error: BaseException, problem: Problem) -> bool:
        """Whether this run ends an earlier problem although it has failed with this error."""
        if isinstance(error, TableChanged):
            return problem.guard == error.question
        return isinstance(error, Refusal) and error.load_id is not None and self._settles(problem)

    def _record_doubt(self, connection: Connection, doubt: Doubt) -> None:
        """Record a refusal that came before any load as a load of its own, so that `accept` has an id to name."""
        [load_id] = loads.reserve_ids(connection)
        doubt.name_load(load_id)
        receipt = Receipt(table=self.report.receipt.table, source=self.report.source, load_ids=(load_id,))
        context = self.load_context(self.table_id, datetime.now(UTC), settings=None)
        loads.record(connection, receipt, context, Origin(), Outcome.of(doubt))


@contextmanager
def as_far_as_possible() -> Iterator[None]:
    """Let nothing that goes wrong while a failure is being recorded hide that failure."""
    try:
        yield
    except (psycopg.Error, Outage, Refusal):
        log.warning("The ledger could not be told of this failure")


def _without_values(error: BaseException) -> str:
    """An error as the ledger may store it. Only the first line of our own errors is sure to hold no cell's value."""
    if isinstance(error, LoadError):
        return error.headline.replace("\0", "")
    return f"{type(error).__name__}; the task's log has more"
