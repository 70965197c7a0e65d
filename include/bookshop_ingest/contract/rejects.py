"""Rows set aside: gathering them during a load."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import TooManyRejects, shown
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.personal import without_paths

_SHOWN = 5
CELLS_NOT_KEPT = "; its cells are not kept, as they are about someone who was erased"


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


@dataclass(frozen=True)
class Withheld:
    """The fields that `columns=` drops, which are stored nowhere.

    :param names: as `columns=` has them
    :param is_dropped: whether a name, as the source spells it, is one of them
    """

    names: Sequence[str]
    is_dropped: Callable[[str], bool]

    def taken_from(self, reject: Reject) -> Reject:
        if not isinstance(reject.raw, Mapping):  # Any of a ragged row's cells may be such a field.
            return replace(reject, raw=[])
        raw = copy(reject.raw)
        for name, cell in reject.raw.items():
            paths = [each.removeprefix(f"{name}.").split(".") for each in self.names if each.startswith(f"{name}.")]
            if cell is not None and (paths or self.is_dropped(name)):
                raw[name] = without_paths(cell, paths) if paths else None  # type: ignore[index]
        # The value of a bad list is the whole list.
        is_its_cell = reject.column and reject.value is not None and reject.value == reject.raw.get(reject.column)
        return replace(reject, raw=raw, value=raw[reject.column] if is_its_cell else reject.value)


class Rejects(Spool[Sequence[Reject]]):
    """A load's rejects. They wait outside the database, so that they outlive a rollback."""

    def __init__(self) -> None:
        super().__init__()
        self.causes: Counter[tuple[str | None, str]] = Counter()
        self.first: list[Reject] = []
        self.leaves_out: Erased | None = None
        self.blanked_rows: set[int] = set()
        self._withheld: Withheld | None = None
        # How many rows were left out, good or bad, because they have been erased.
        self.erased = 0

    @property
    def count(self) -> int:
        return self.causes.total()

    def add(self, rejects: Sequence[Reject]) -> None:
        if self._withheld:
            rejects = [self._withheld.taken_from(each) for each in rejects]
        if self.leaves_out:
            rejects = [self._without_the_erased(each, self.leaves_out) for each in rejects]
        if rejects:
            self.append(rejects)
            self.causes.update((reject.column, reject.reason) for reject in rejects)
            self.first = heapq.nsmallest(_SHOWN, [*self.first, *rejects], key=lambda reject: reject.row)

    def _without_the_erased(self, reject: Reject, erased: Erased) -> Reject:
        """A reject that is about an erased person is counted and reported, without its cells."""
        if reject.row not in self.blanked_rows and not erased.stands_in([reject.raw, reject.value, reject.detail]):
            return reject
        identity = None if erased.stands_in(reject.identity) else reject.identity
        return Reject(reject.row, reject.column, None, reject.reason, {}, CELLS_NOT_KEPT, identity, False)

    def start_again(self, leaves_out: Erased | None, withheld: Withheld | None = None) -> None:
        self.clear()
        self.leaves_out, self._withheld = leaves_out, withheld

    def clear(self) -> None:
        super().clear()
        self.causes.clear()
        self.first, self.erased, self.blanked_rows = [], 0, set()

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
