"""The doubts that a person has overruled for one delivery."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.ledger.decisions import Acceptance


@dataclass(frozen=True)
class Guards:
    acceptances: Sequence[Acceptance] = ()

    def is_lifted(self, guard: Guard, extent: int = 0) -> bool:
        """Whether a person has accepted this guard's refusal, for at least as many rows as are now in question."""
        return any(each.guard == guard and extent <= each.extent for each in self.acceptances)

    def raise_unless_lifted(self, refusal: Refusal | None) -> None:
        if refusal and not (isinstance(refusal, Doubt) and self.is_lifted(refusal.guard, refusal.extent)):
            raise refusal
