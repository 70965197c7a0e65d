"""Trying open rejects again, once the table or the options have changed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, Source
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.mapping import Mapper, Plan
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.history import FileHistory
from bookshop_ingest.load.modes import Append, Changes, Merge, Mode, NotNew, NotYet
from bookshop_ingest.load.ordering import merge_in_order
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres.database import Connection, translated_errors
from bookshop_ingest.postgres.ledger import loads, rejects
from bookshop_ingest.postgres.ledger.deliveries import Deliveries
from bookshop_ingest.postgres.ledger.rejects import Waiting
from bookshop_ingest.postgres.stage import Precedence


def retry_rejects(run: FeedRun, history: FileHistory | None = None) -> bool:
    """Returns whether newer deliveries must now load again. Rejects that still cannot load fail no task."""
    # A dry run is one transaction, which has room for one load's temporary tables.
    if not run.has_open_rejects or (run.destination.is_dry_run and run.receipts):
        return False
    with run.warehouse.connect() as connection:
        retries = [_Retry(run, history, each) for each in rejects.waiting(connection, run.known.feed_id, run.settings)]
    for retry in retries:
        try:
            retry.load()
        except Refusal as refusal:
            run.notes.append(f"The rejects of load {retry.waiting.load_id} stay open: {refusal.headline}")
    return any(retry.has_made_due for retry in retries)


@dataclass
class _Retry(Progress):
    """One load's rejects, which have the age of their delivery."""

    run: FeedRun
    history: FileHistory | None
    waiting: Waiting
    has_made_due: bool = False
    _overlapping: list[int] = field(default_factory=list)

    def load(self) -> None:
        run, waiting = self.run, self.waiting
        load = Load(run, waiting.source, options=replace(run.options, max_rejected=float("inf")))
        load.context.conventions, load.arrived_at = waiting.reading["conventions"], waiting.arrived_at
        load.context.note(f"The open rejects of load {waiting.load_id} were tried again")
        rules, parts = FormatRules(**waiting.reading["rules"]), dict[int, str]()
        with load.resources(), Spool[Batch]() as batches, translated_errors(run.table.name):
            with run.warehouse.connect() as connection, connection.transaction():
                for rows in rejects.open_rows(connection, waiting.load_id):
                    for (part, name, _), alike in groupby(rows, key=lambda row: (row[0], row[1], list(row[3]))):
                        parts[part] = name or ""
                        batches.append(_to_batch(list(alike), rules).in_part(part))
            names = [parts.get(part, "") for part in range(max(parts, default=0) + 1)]
            load.load(Source(waiting.source, lambda context: iter(batches), names), self)

    def is_done(self, connection: Connection) -> bool:
        still_waiting = rejects.waiting(connection, self.run.known.feed_id, self.run.settings)
        return all(each.load_id != self.waiting.load_id for each in still_waiting)

    def mode(self, connection: Connection, plan: Plan, mapper: Mapper, first: Batch) -> Mode:
        waiting = self.waiting
        if not plan.key:
            if waiting.has_later_loads and not waiting.is_accepted:
                raise NotYet(
                    f"The rejects of {waiting.source} may have been sent again since; "
                    f"`accept {waiting.load_id}` tries them, and `accept {waiting.load_id} --skip` gives them up"
                )
            return Append()
        merge = self._merge(connection, plan, mapper)
        # Records from elsewhere have no place among the deliveries, so the order of the loads decides.
        if others := loads.of_other_records(connection, self.run.table_id, self.run.known.feed_id, waiting.first_id):
            is_traceable = LOAD_ID in self.run.table.columns and merge.precedence.others_are_older
            newer_loads = [*merge.precedence.newer_loads, *others]
            merge.precedence = replace(merge.precedence, newer_loads=newer_loads, others_are_older=is_traceable)
            merge.newer_can_load_again = False
        return merge

    def _merge(self, connection: Connection, plan: Plan, mapper: Mapper) -> Merge:
        waiting = self.waiting
        if not (self.history and waiting.arrived_at):
            return Merge(columns_of_others=[other.columns for other in self.run.other_feeds])
        if self.run.options.snapshot:
            return Merge(precedence=Precedence(by_version=False))
        ledger = Deliveries(connection, self.run.table_id)
        newer = ledger.newer_than(waiting.arrived_at, str(waiting.name), after_load=0)
        merge, self._overlapping = merge_in_order(self.history, ledger, newer, plan, mapper)
        return merge

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        rejects.close_tried(connection, self.waiting.load_id, load_id)
        if isinstance(result, Changes) and result.overwrote_newer:
            Deliveries(connection, self.run.table_id).make_due(self._overlapping)
            self.has_made_due = True
        return {"retry_of": self.waiting.first_id, "delivery_id": self.waiting.delivery_id, "comes_again": True}


def _to_batch(rows: list[tuple[Any, ...]], rules: FormatRules) -> Batch:
    """:param rows: as `open_rows` gives them, all with the same fields"""
    _, _, numbers, raws, kinds = zip(*rows, strict=True)

    def having(kind: str, name: str) -> Any:
        flags = np.array([name in each[kind] for each in kinds])
        return flags if flags.any() else None

    columns = {
        name: Cells(
            pa.array([raw[name] for raw in raws], pa.string()),
            having("literal", name),
            having("absent", name),
            json_strings=name in kinds[0]["whole"],
        )
        for name in raws[0]
    }
    return Batch(np.array(numbers, np.int64), columns, rules=rules, deleted=having("deleted", "*"))
