"""The question about a row that may be no data."""

from __future__ import annotations

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question


class _PerhapsNoData(Doubt):
    def _how_to_accept(self, load_id: int) -> str:
        return f"`accept {load_id}` loads such rows as data, in this file alone"


def ask(
    context: ReadContext, where: str, problem: str, *details: str, is_a_total: bool = False, **suggestion: object
) -> None:
    """Refuse the file, unless a person has accepted it, which says that such rows are data.

    :param is_a_total: `totals=True` would pass over the row, and so is an answer too
    """
    if not context.takes_doubted_rows:
        answers = Question.TOTALS.answers if is_a_total else Question.TOTALS.answers[:1]
        raise _PerhapsNoData(Question.TOTALS, f"{where} {problem}", *details, answers=answers).suggesting(**suggestion)
