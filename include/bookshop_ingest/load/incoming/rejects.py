"""Open rejects that are tried again, as their source once wrote them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, Source
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.decisions import Acceptance
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load import order
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.append import Append
from bookshop_ingest.load.modes.base import Mode
from bookshop_ingest.load.modes.merge import Merge, MergeIntoSnapshot
from bookshop_ingest.load.modes.periods import JoinPeriods


@dataclass(kw_only=True)
class ReturningRejects(Incoming):
    """Those of one load's rejects that the ledger has marked as taken by this load.

    :param key: the table's key, if the rejects' load had it
    :param newer_loads: the loads that they must give way to
    """

    rejecting: LoadWithRejects
    key: Sequence[str]
    newer_loads: Sequence[int]
    valid_from: datetime | None
    _lacks_a_key: bool = field(default=False, init=False)

    @property
    def guards(self) -> Guards:
        if not self.rejecting.is_accepted:
            return Guards()
        return Guards([Acceptance(self.rejecting.load_id, Question.MAYBE_OLDER, extent=0)])

    def fetch(self) -> Source:
        reading = self.rejecting.reading or {}
        self.reader.context.resume_conventions(reading["conventions"])
        self.reader.context.note(f"The open rejects of load {self.rejecting.load_id} were tried again")
        rules, batches = msgspec.convert(reading["rules"], FormatRules), self.reader.enter_context(Spool[Batch]())
        part_names: dict[int, str] = {}
        for rows in rejects.taken_rows(self.locked.connection, self.rejecting.load_id, self.load_id):
            self._lacks_a_key |= any(None in (identity or [None])[: len(self.key)] for *_, identity in rows)
            for (part, name, _), alike in groupby(rows, key=lambda row: (row[0], row[1], list(row[3]))):
                part_names[part] = name or ""
                batches.append(_to_batch(list(alike), rules).in_part(part))
        names = [part_names.get(part, "") for part in range(max(part_names) + 1)]
        return Source(self.rejecting.source, lambda context: iter(batches), names)

    def mode_for(self, plan: ColumnPlan) -> Mode:
        locked = self.locked
        mode: type[Merge] = Merge
        if plan.period:
            mode = JoinPeriods
        elif not plan.key:
            return Append()
        elif self.run.options.snapshot and self.rejecting.delivery_id:
            mode = MergeIntoSnapshot
        return mode(
            order=order.older_than(locked.connection, locked.table, locked.table_id, self.newer_loads, plan.period),
            loads_with_rejects=[e for e in locked.facts.loads_with_rejects if e.load_id != self.rejecting.load_id],
            columns_of_others=locked.columns_of_others,
            # Nothing was known of the row for a key that could not be read, so nothing shows that it is untouched.
            updates_are_in_doubt=self._lacks_a_key,
        )

    def origin(self) -> Origin:
        return Origin(
            delivery_id=self.rejecting.delivery_id, retry_of=self.rejecting.first_id, valid_from=self.valid_from
        )


def _to_batch(rows: Sequence[tuple[Any, ...]], rules: FormatRules) -> Batch:
    """Turn stored rejects back into a batch.

    :param rows: as `taken_rows` gives them, all with the same fields
    """
    _, _, numbers, raws, kinds, _ = zip(*rows, strict=True)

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
