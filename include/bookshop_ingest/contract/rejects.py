"""Rows set aside: gathering them during a load."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import TooManyRejects, shown
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.erased import Erased

_SHOWN = 5


@dataclass(frozen=True)
class Reject:
    """A row that cannot load, and why.

    :param reason: holds no value, so that rejects group by it
    :param detail: what is particular to this row
    :param raw: the row's cells by name or, if they fit no header, in order
    :param identity: its key and then its version, as text
    :param may_come_back: a change to the table or the options could let it load
    """

    row: int
    column: str | None
    value: str | None
    reason: str
    raw: Any
    detail: str = ""
    identity: Sequence[str | None] | None = None
    may_come_back: bool = True

    def describe(self, source: Source) -> str:
        where = f"{source.name}, {source.row_name(self.row)}"
        if self.column is None:
            return f"{where} {self.reason}{self.detail}"
        return f"{where}, {self.column}: {shown(self.value)} {self.reason}{self.detail}"


class Rejects(Spool[Sequence[Reject]]):
    """A load's rejects. They wait outside the database, so that they outlive a rollback."""

    def __init__(self) -> None:
        super().__init__()
        self.causes: Counter[tuple[str | None, str]] = Counter()
        self.first: list[Reject] = []
        self.leaves_out: Erased | None = None
        # How many rows were left out, good or bad, because they have been erased.
        self.erased = 0

    @property
    def count(self) -> int:
        return self.causes.total()

    def add(self, rejects: Sequence[Reject]) -> None:
        if erased := self.leaves_out:
            count, rejects = len(rejects), [each for each in rejects if not _holds(each, erased)]
            self.erased += count - len(rejects)
        if rejects:
            self.append(rejects)
            self.causes.update((reject.column, reject.reason) for reject in rejects)
            self.first = heapq.nsmallest(_SHOWN, [*self.first, *rejects], key=lambda reject: reject.row)

    def start_again(self, leaves_out: Erased | None) -> None:
        self.clear()
        self.leaves_out = leaves_out

    def clear(self) -> None:
        super().clear()
        self.causes.clear()
        self.first, self.erased = [], 0

    def refuse_excess(self, source: Source, read: int, options: Options, *, has_stopped: bool = False) -> None:
        """Refuse the load if it has more rejects than `max_rejected` allows."""
        if self.count > options.rejects_allowed(read):
            first, read_so_far = self.first[0], "rows read before it stopped" if has_stopped else "rows read"
            raise TooManyRejects(
                f"{source.name}: {self.count:,} of {read:,} {read_so_far} were rejected, past max_rejected="
                f"{options.max_rejected:g} (first, {source.row_name(first.row)}: {first.column or 'it'} "
                f"{first.reason}); correct the source, or raise max_rejected=",
                *(reject.describe(source) for reject in self.first),
                has_stopped=has_stopped,
            )

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"column": column, "reason": reason, "count": count}
            for (column, reason), count in self.causes.most_common()
        ]


def _holds(reject: Reject, erased: Erased) -> bool:
    """Whether a reject has an erased value in any of its cells."""
    has_names = isinstance(reject.raw, Mapping)
    return erased.is_in_cells(reject.raw.values() if has_names else reject.raw, are_in_place=has_names)
