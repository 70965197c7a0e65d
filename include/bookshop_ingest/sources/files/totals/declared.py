"""The totals that `totals=True` declares: one of all the rows, wherever it stands, and any subtotals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.files.totals.chance import Claim
from bookshop_ingest.sources.files.totals.doubts import ask
from bookshop_ingest.sources.files.totals.labelled import is_labelled_total
from bookshop_ingest.sources.files.totals.sample import Sample
from bookshop_ingest.sources.files.totals.search import find_totals, grand_totals

# A row is taken for the total if a match by chance is rarer than this, or if it is last and holds nothing but sums.
_TELLING = 0.05


def declared_totals(batches: Iterable[Batch], context: ReadContext, source: str) -> dict[int, bool]:
    """The numbers of the rows that are totals, each with whether it has an English label."""
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        if (count := count + len(batch.rows)) > limits.ROWS_WITH_TOTALS:
            raise Refusal(
                f"{source} has more than the limit of {limits.ROWS_WITH_TOTALS:,} rows for totals=True; "
                "leave that out, and declare its total with control_row= or pass over it with ignore_rows="
            )
    # A total that lacks some cells is in no sample, and is checked by its label.
    if not count or any(is_labelled_total(row.cells) for batch in held for row in batch.broken):
        return {}
    sample = Sample(held, context)
    is_total_of_nothing = count == 1 and set(sample.figures[0]) - {None} == {0}
    context.ends_with_total = is_total_of_nothing
    totals = [0] if is_total_of_nothing else _totals_in(sample, context, source)
    return {sample.row_numbers[index]: is_labelled_total(sample.row(index)) for index in totals}


def _totals_in(sample: Sample, context: ReadContext, source: str) -> Sequence[int]:
    rows = sample.rows_with_figures
    candidates = [claim for claim in grand_totals(sample) if claim.agrees]
    marked = [claim for claim in candidates if claim.lacks_text or is_labelled_total(sample.row(claim.index))]
    telling = marked or [claim for claim in candidates if claim.chance < _TELLING]
    if len(candidates) == 1 and candidates[0].index == rows[-1] and not candidates[0].ordinary:
        telling = candidates
    claims = telling if len(telling) == 1 else find_totals(sample, is_whole=True, are_expected=True)
    if wrong := next((claim for claim in claims if claim.disagreeing), None):
        raise Refusal(f"{source}, row {wrong.row} {wrong.disagreement}", sample.shown(wrong.index))
    totals = {claim.index for claim in claims}
    context.ends_with_total = bool(claims) and totals.union(*(each.summed_rows for each in claims)) >= set(rows)
    if candidates and not claims:
        problem = "may be the total, but its figures are too small to tell; if it is, list it in ignore_rows="
        ask(context, f"{source}, row {candidates[-1].row}", problem, sample.shown(candidates[-1].index))
    elif not context.ends_with_total and len(data := [index for index in rows if index not in totals]) > 2:
        last = Claim(sample, data[-1], data[:-1])
        is_too_large = last.ordinary < last.excessive == len(last.disagreeing)
        if is_too_large and not is_labelled_total(sample.row(last.index)):
            problem = "seems to be a total of more rows than there are; ask for the file again"
            ask(context, f"{source}, row {last.row}", problem, sample.shown(last.index))
    return sorted(totals)
