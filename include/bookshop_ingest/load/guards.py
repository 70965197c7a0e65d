"""The doubts that a person has overruled for one delivery."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger.decisions import Acceptance


@dataclass(frozen=True)
class Guards:
    acceptances: Sequence[Acceptance] = ()

    def is_lifted(self, question: Question, extent: int = 0) -> bool:
        """Whether a person has accepted a refusal that asked this, for at least as many rows as are now in question."""
        return any(each.guard == question and extent <= each.extent for each in self.acceptances)

    def raise_unless_lifted(self, refusal: Refusal | None) -> None:
        if refusal and not (isinstance(refusal, Doubt) and self.is_lifted(refusal.question, refusal.extent)):
            raise refusal
