"""Finding the rows of a sample that hold the sums of others, whatever they are called."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from bookshop_ingest.sources.files.totals.chance import BEYOND_CHANCE, BLANK, Claim
from bookshop_ingest.sources.files.totals.sample import ONE, Sample

_MOST_EXAMPLES = 3


def find_totals(sample: Sample, *, is_whole: bool, are_expected: bool = False) -> list[Claim]:
    """Find the rows that are totals. They may stand beneath their rows or above them, and a grand total anywhere.

    :param is_whole: the sample is all of the file
    :param are_expected: the feed says that its files have totals, so a last row needs only to agree
    """
    if len(rows := sample.rows_with_figures) < 2:
        return []
    beneath = _Search(sample, rows, is_whole, are_expected).best()
    above = _Search(sample, rows[::-1], is_whole, False).best()
    among_rows = [each for each in grand_totals(sample) if is_whole and each.chance * len(rows) <= BEYOND_CHANCE]
    return min(beneath, above, among_rows[:1], key=lambda claims: (not claims, _joint_chance(claims)))


def _joint_chance(claims: Sequence[Claim]) -> float:
    return math.prod(min(claim.chance, 1) for claim in claims)


def grand_totals(sample: Sample) -> list[Claim]:
    """The rows that may be the total of all the others, as a figure of theirs is half of its column's sum."""
    rows, found = sample.rows_with_figures, set[int]()
    for column in range(len(sample.units)):
        figures = {index: figure for index in rows if (figure := sample.figures[index][column])}
        whole = sum(figures.values())
        found.update([index for index, figure in figures.items() if _is_near(figure, whole - figure)][-_MOST_EXAMPLES:])
    return [Claim(sample, index, [other for other in rows if other != index]) for index in sorted(found)]


def _is_near(figure: int, total: int) -> bool:
    """A quick and generous test of a sum, which spares most rows a claim."""
    gap = abs(total - figure)
    return gap <= ONE / 20 or gap <= abs(figure) / 100


@dataclass
class _Search:
    """Looks for totals that follow their rows, in one order of the sample's rows.

    :param order: the indices of the rows that have figures, from the top or from the bottom
    """

    sample: Sample
    order: Sequence[int]
    is_whole: bool
    are_expected: bool
    # These rows hold a sum, though perhaps by chance. Rows that look like them are tested together.
    _examples: list[int] = field(default_factory=list)

    def best(self) -> list[Claim]:
        """Find the most totals that the evidence supports.

        A subtotal of a few small numbers proves nothing alone. So rows that look alike, called a family, are also
        tested together.
        """
        found = self._walk(())
        examples = [*(claim.index for claim in found), *self._examples]
        for family in self._families(examples[: 2 * _MOST_EXAMPLES]):
            claims = self._walk(family)
            # A declared total that agrees only without these rows shows that they are subtotals.
            is_confirmed = self.are_expected and any(each.index == self.order[-1] for each in claims)
            is_proven = len(family) > 1 and (is_confirmed or _joint_chance(claims) <= BEYOND_CHANCE / 3)
            if is_proven and len(claims) > len(found):
                found = claims
        return found

    def _families(self, examples: Sequence[int]) -> Iterator[set[int]]:
        """Yield each set of rows that share an empty cell or a word, in one column, with one of the examples."""
        traits = {
            (name, word)
            for index in examples
            for name, cells in self.sample.cells.items()
            for word in (self.sample.texts(index).get(name, "").split()[:3] if cells[index] else [""])
        }
        for name, word in sorted(traits):
            cells = self.sample.cells[name]
            yield {index for index in self.order if word in (cells[index].split() or [""])}

    def _walk(self, family: Collection[int]) -> list[Claim]:
        """Go through the rows in order, and test each against the sums of the data rows before it.

        :param family: rows that must all be totals. If one is not, nothing is returned.
        """
        sample, found = self.sample, list[Claim]()
        data: list[int] = []
        # `sums[n]` holds each column's sum over the first n data rows, and `reached` maps such a sum back to n.
        # Together they find in one step where the run of rows that adds up to a figure starts.
        sums = [[0] * len(sample.units)]
        reached = [{0: 0} for _ in sample.units]
        group_start = 0
        for index in self.order:
            figures, so_far = sample.figures[index], sums[-1]
            starts = {
                row_by_sum.get(total - figure)
                for row_by_sum, total, figure in zip(reached, so_far, figures, strict=True)
                if figure
            }
            is_last = self.is_whole and index == self.order[-1]
            if is_last or index in family:
                # A total of rounded figures matches no sum exactly, so the likeliest starts are tried as well.
                starts |= {0, group_start}
            for start in sorted(each for each in starts if each is not None and each < len(data)):
                tries = self._tries(start, group_start, is_last)
                is_expected_here = index in family or (is_last and self.are_expected and not start and bool(found))
                is_example = not (start or family) and len(self._examples) < _MOST_EXAMPLES
                any_match_will_do = is_expected_here or is_example or is_last
                if self._lowest_chance(figures, sums, start) > (1 if any_match_will_do else BEYOND_CHANCE / tries):
                    continue
                claim = Claim(sample, index, data[start:])
                if is_example and claim.agrees:
                    self._examples.append(index)
                may_be_a_duplicate = len(claim.summed_rows) == 1 and not (index in family or claim.lacks_text)
                is_expected_total = is_expected_here and claim.agrees and not may_be_a_duplicate
                if is_expected_total or claim.chance * tries <= BEYOND_CHANCE:
                    found.append(claim)
                    group_start = len(data)
                    break
            else:
                if index in family:
                    return []
                data.append(index)
                sums.append([total + (figure or 0) for total, figure in zip(so_far, figures, strict=True)])
                for row_by_sum, total in zip(reached, sums[-1], strict=True):
                    row_by_sum.setdefault(total, len(data))
        return found

    def _tries(self, start: int, group_start: int, is_last: bool) -> float:
        """How many opportunities an ordinary file has for such a match. A claim's chance is multiplied by this."""
        if is_last and not start:
            # A file's end is where a total is looked for, so less evidence will do there.
            return 0.3 if self.order[0] < self.order[-1] else 5
        return len(self.order) * (2 if start in (0, group_start) else 10)

    def _lowest_chance(self, figures: Sequence[int | None], sums: Sequence[Sequence[int]], start: int) -> float:
        """A quick bound on a claim's chance. It dismisses the matches of small counts, which occur all the time."""
        rows, columns = len(sums) - 1 - start, zip(figures, sums[start], sums[-1], self.sample.units, strict=True)
        near = [(each, unit) for each, before, after, unit in columns if each and _is_near(each, after - before)]
        return BLANK * math.prod(min(unit, ONE) / abs(each) / rows for each, unit in near) if near else math.inf
