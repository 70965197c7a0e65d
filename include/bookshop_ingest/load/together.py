"""Small new files that share a transaction, as a round trip to the warehouse costs more than such a file does.

This way takes only files of which the ledger knows nothing, and whose rows are all good. Whatever else turns up,
the transaction is rolled back and its files load one by one. So the result is that of single loads, with one
exception: here, a file may point a stored row at a row of the same table that it also adds.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Source
from bookshop_ingest.common.errors import LoadError, Refusal
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.file_progress import FileProgress
from bookshop_ingest.load.history import Arrival, FileHistory
from bookshop_ingest.load.modes import Changes, Merge
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres.copying import copy_rows
from bookshop_ingest.postgres.database import Connection, translated_errors
from bookshop_ingest.postgres.joint_stage import Outcome, has_faults, write_each
from bookshop_ingest.postgres.ledger import loads, rejects
from bookshop_ingest.postgres.ledger.deliveries import Deliveries
from bookshop_ingest.postgres.stage import ROW, STAGE, Stage, create_stage

log = logging.getLogger(__name__)

# Each file has a subtransaction, and more than 64 of those would slow down all of the server's readers.
MOST_FILES = 50
_MOST_ROWS = 20_000


class _NotPlain(Exception):
    """A file needs more than to have its rows inserted and updated."""


class _CheckedLoad(Load):
    """A load whose rows have been checked and encoded, and wait in memory."""

    writer: Writer
    encoded: list[pa.Buffer]

    def __init__(self, history: FileHistory, arrival: Arrival) -> None:
        super().__init__(history.run, arrival.offer.name, arrival.offer.etag)
        self.arrival, self.progress = arrival, FileProgress(history, arrival, self.context)
        self.content = self.progress.content

    @property
    def rows(self) -> int:
        return self.writer.checker.read

    def check(self, connection: Connection, source: Source, position: int) -> None:
        def encode(checker: RowChecker, batches: Iterable[Batch]) -> None:
            self.writer, self.encoded = self._writer(connection, checker, 0), []
            if not self.writer.can_copy_directly:
                raise _NotPlain
            for buffer in self.writer.encode_with(batches, position):
                self.encoded.append(buffer)
                if checker.rejects.count or checker.read > _MOST_ROWS:
                    raise _NotPlain
            if checker.rejects.count or not self.encoded:
                raise _NotPlain
            checker.refuse_bad_source()

        with self.resources():
            self._read_through(source, encode)
        self.mapper.add_notes(self.context)

    def record(self, connection: Connection, load_id: int, delivery_id: int, outcome: Outcome) -> Receipt:
        unchanged = self.rows - outcome.differing
        changes = Changes(outcome.inserted, outcome.updated, unchanged=unchanged, superseded=outcome.stale)
        self._refuse_renamed_field(self.writer.checker.rules)
        self._check_size(connection, self.progress, self.rows)
        if not (receipt := self._receipt(load_id, changes)).balances:
            raise _NotPlain
        entry = self._remember(connection, self.writer) | {"is_sized": True}
        if outcome.writer:
            witness = self._witness(self.writer, changes, outcome.hashes, is_conclusive=bool(outcome.inserted))
            entry |= {"witness": witness, "places": outcome.places, "writers": [outcome.writer]}
        self.progress.reserved_id = delivery_id
        self._record(connection, receipt, entry | self.progress.advance(connection, load_id, changes, None))
        return receipt


@dataclass
class Together:
    """Gathers files that follow one another. `finish` must come before any other load of the run.

    :param load_alone: loads a file in a transaction of its own
    """

    history: FileHistory
    load_alone: Callable[[Arrival], None]
    _waiting: list[_CheckedLoad] = field(default_factory=list)

    def add(self, arrival: Arrival, source: Callable[[], Source]) -> None:
        if len(self._waiting) >= MOST_FILES or sum(load.rows for load in self._waiting) >= _MOST_ROWS:
            self.finish()
        try:
            with self.history.run.warehouse.connect() as connection:
                load = _CheckedLoad(self.history, arrival)
                load.check(connection, source(), len(self._waiting))
        except (_NotPlain, LoadError):
            self.finish()
            self.load_alone(arrival)
        else:
            self._waiting.append(load)

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        if len(waiting) < 2 or not self._load_all(waiting):
            for load in waiting:
                self.load_alone(load.arrival)

    def _load_all(self, waiting: Sequence[_CheckedLoad]) -> bool:
        run, known = self.history.run, self.history.run.known
        try:
            with translated_errors(run.table.name), run.locked() as connection:
                self._refuse_doubts(connection, waiting)
                receipts = self._write(connection, waiting)
                run.warehouse.stop_if_cancelled()
        except (_NotPlain, Refusal):
            run.known = known
            return False
        run.receipts += receipts
        for receipt in receipts:
            log.info("%s", receipt)
        return True

    def _refuse_doubts(self, connection: Connection, waiting: Sequence[_CheckedLoad]) -> None:
        """Each of these could make a file something else than good rows at the end of the table's history."""
        history, run, first = self.history, self.history.run, waiting[0]
        ledger = Deliveries(connection, run.table_id)
        digests = [{load.content.digest, *(part.digest for part in load.content.parts)} for load in waiting]
        all_digests = set().union(*digests)
        if (
            any(load.mapper.table is not run.table or load.writer.plan != first.writer.plan for load in waiting)
            or any(load.writer.columns != first.writer.columns or load.context.accepted for load in waiting)
            or len(all_digests) < sum(map(len, digests))
            or (run.state.unknown_before and first.arrival.arrived_at <= run.state.unknown_before)
            or history.coming
            or (run.options.reload and first.writer.plan.version)
            or history.has_undigested
            or ledger.knows_any([load.source_name for load in waiting], all_digests)
            or (first.writer.plan.key and history.standing_after(ledger, first.arrival))
        ):
            raise _NotPlain

    def _write(self, connection: Connection, waiting: Sequence[_CheckedLoad]) -> list[Receipt]:
        run, plan = self.history.run, waiting[0].writer.plan
        create_stage(connection, plan.columns, [])
        encoded = [pa.py_buffer(b"".join(buffer for load in waiting for buffer in load.encoded))]
        names = [*(column.name for column in plan.columns), ROW]
        copy_rows(connection, STAGE, names, encoded, run.warehouse.stop_if_cancelled)
        self._refuse_doubtful_rows(connection, waiting[0].writer.as_staged(0))

        load_ids, delivery_ids = loads.reserve_ids(connection, len(waiting))
        stages = [load.writer.as_staged(load_id) for load, load_id in zip(waiting, load_ids, strict=True)]
        outcomes = write_each(connection, run.table_id, stages, waiting[0].writer.witnessed(has_new_rows=True))
        # No answer is awaited until the pipeline ends.
        with connection.pipeline():
            return [
                load.record(connection, load_id, delivery_id, outcome)
                for load, load_id, delivery_id, outcome in zip(waiting, load_ids, delivery_ids, outcomes, strict=True)
            ]

    def _refuse_doubtful_rows(self, connection: Connection, stage: Stage) -> None:
        run = self.history.run
        merge = Merge(columns_of_others=[other.columns for other in run.other_feeds])
        if has_faults(stage) or merge.beyond_the_version(stage):
            raise _NotPlain
        may_close_rejects = run.has_open_rejects and stage.key
        if may_close_rejects and stage.close_rejects(rejects.open_loads_before(connection, run.known.feed_id, None)):
            raise _NotPlain  # Only single loads can tell which of them closed each reject.
