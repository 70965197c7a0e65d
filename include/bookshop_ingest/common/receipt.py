"""What a load did."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

COUNTS = ("read", "inserted", "updated", "unchanged", "superseded", "rejected", "deleted")


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """The counts and notes of one load, or of all the loads of a run.

    :param children: for each child table, how many rows were `inserted`, `deleted` and, if any, `updated`
    """

    table: str
    source: str
    load_ids: tuple[int, ...] = ()
    read: int = 0
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    rejected: int = 0
    deleted: int = 0
    children: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    encoding: str | None = None
    watermark: str | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def accepted(self) -> int:
        return self.read - self.rejected

    @property
    def balances(self) -> bool:
        return self.accepted == self.inserted + self.updated + self.unchanged + self.superseded

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "load_ids": list(self.load_ids), "notes": list(self.notes)}

    def __str__(self) -> str:
        counts = describe_counts(self.as_dict())
        headline = f"{self.source} -> {self.table}: {counts} in {self.seconds:.1f} s"
        encoding = [f"encoding: {self.encoding}"] if self.encoding else []
        children = [
            f"{name}: "
            + ", ".join(f"{rows[each]:,} {each}" for each in ("inserted", "updated", "deleted") if each in rows)
            for name, rows in self.children.items()
        ]
        return "\n  ".join([headline, *children, *encoding, *(f"note: {note}" for note in self.notes)])


def describe_counts(counts: dict[str, Any]) -> str:
    """The counts in words, as in `10,000 read = 9,977 inserted + 23 rejected`."""
    parts = " + ".join(f"{counts[name]:,} {name}" for name in COUNTS[1:-1] if counts[name])
    deleted = f"; {counts['deleted']:,} deleted" if counts["deleted"] else ""
    return f"{counts['read']:,} read{' = ' if parts else ''}{parts}{deleted}"


def combine(receipts: Sequence[Receipt], *, table: str, source: str, notes: Sequence[str] = ()) -> Receipt:
    """One receipt for all the loads of a run. The ledger keeps each load's own."""
    totals: dict[str, Any] = {name: sum(getattr(r, name) for r in receipts) for name in COUNTS}
    distinct_notes = dict.fromkeys([*notes, *(note for r in receipts for note in r.notes)])
    children: dict[str, Counter[str]] = defaultdict(Counter)
    for receipt in receipts:
        for name, rows in receipt.children.items():
            children[name].update(rows)
    return Receipt(
        children={name: dict(rows) for name, rows in children.items()},
        table=table,
        source=source,
        load_ids=tuple(load_id for r in receipts for load_id in r.load_ids),
        watermark=next((r.watermark for r in reversed(receipts) if r.watermark), None),
        encoding=", ".join(sorted({r.encoding for r in receipts if r.encoding})) or None,
        notes=tuple(distinct_notes)[:50],
        seconds=round(sum(r.seconds for r in receipts), 3),
        **totals,
    )
