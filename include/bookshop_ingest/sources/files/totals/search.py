"""Finding the rows of a sample that hold the sums of others, whatever they are called."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from bookshop_ingest.sources.files.totals.chance import BEYOND_CHANCE, ODD_LABEL, Claim, chance_of_a_hole
from bookshop_ingest.sources.files.totals.sample import Sample

_ROWS_TRIED_AS_MODELS = 3


def find_totals(sample: Sample, *, is_whole: bool, are_expected: bool = False) -> list[Claim]:
    """Totals may stand beneath their rows or above them, and a grand total anywhere.

    :param is_whole: the sample is all of the file
    :param are_expected: the feed says that its files have totals, so a last row needs only to agree
    """
    rows = [index for index, figures in enumerate(sample.figures) if any(each is not None for each in figures)]
    if len(rows) < 2:
        return []
    beneath = _Search(sample, rows, is_whole, are_expected).best()
    above = _Search(sample, rows[::-1], is_whole, False).best()
    sorted_in = list(_grand_totals(sample, rows)) if is_whole else []
    return min(beneath, above, sorted_in[:1], key=lambda claims: (not claims, _joint_chance(claims)))


def _joint_chance(claims: Sequence[Claim]) -> float:
    return math.prod(min(claim.chance_of_figures, 1) for claim in claims)


def _grand_totals(sample: Sample, rows: Sequence[int]) -> Iterator[Claim]:
    """A sort may have put one among the rows. It is then half of its column's sum."""
    for column in range(len(sample.figure_names)):
        values = [sample.figures[index][column] or 0 for index in rows]
        if (whole := sum(values)) and whole % 2 == 0 and whole // 2 in values:
            index = rows[values.index(whole // 2)]
            claim = Claim(sample, index, [other for other in rows if other != index])
            if claim.chance * len(rows) <= BEYOND_CHANCE:
                yield claim


@dataclass
class _Search:
    """Looks for totals that follow their rows, in one order of the sample's rows."""

    sample: Sample
    order: Sequence[int]
    is_whole: bool
    are_expected: bool
    _models: list[int] = field(default_factory=list)

    def best(self) -> list[Claim]:
        """Subtotals of a few small numbers show nothing one by one. All the rows that look alike may, together."""
        found = alone = self._walk(())
        for family in self._families([*(claim.index for claim in alone), *self._models][: 2 * _ROWS_TRIED_AS_MODELS]):
            claims = self._walk(family)
            is_proven = len(family) > 1 and _joint_chance(claims) <= BEYOND_CHANCE / 3
            if is_proven and len(claims) > len(found):
                found = claims
        return found

    def _families(self, models: Sequence[int]) -> Iterator[set[int]]:
        """The rows that share an empty cell or a word with one of these."""
        marks = {
            (name, word)
            for index in models
            for name, cells in self.sample.cells.items()
            for word in (self.sample.texts(index).get(name, "").split()[:3] if cells[index] else [""])
        }
        for name, word in sorted(marks):
            cells = self.sample.cells[name]
            yield {index for index in self.order if word in (cells[index].split() or [""])}

    def _walk(self, family: Collection[int]) -> list[Claim]:
        """:param family: rows that must all be totals, or else none is found"""
        sample, found = self.sample, list[Claim]()
        data: list[int] = []
        # The sums of the data before each of its rows, and for each column, where each such sum was reached.
        sums = [[0] * len(sample.units)]
        reached = [{0: 0} for _ in sample.units]
        group_start = 0
        for index in self.order:
            figures, so_far = sample.figures[index], sums[-1]
            starts = {
                at.get(total - figure) for at, total, figure in zip(reached, so_far, figures, strict=True) if figure
            }
            is_last = self.is_whole and index == self.order[-1]
            if is_last or index in family:
                starts |= {0, group_start}  # A total of rounded figures is not reached exactly.
            for start in sorted(each for each in starts if each is not None and each < len(data)):
                tries = self._tries(start, group_start, is_last)
                is_sure_place = index in family or (is_last and self.are_expected and not start)
                is_model = not (start or family) and len(self._models) < _ROWS_TRIED_AS_MODELS
                if not (is_sure_place or is_model or is_last or self._may_tell(figures, sums, start, tries)):
                    continue
                claim = Claim(sample, index, data[start:])
                if is_model and claim.agrees:
                    self._models.append(index)
                may_be_a_twin = len(claim.members) == 1 and not (index in family or sample.holes(index))
                if (is_sure_place and claim.agrees and not may_be_a_twin) or self._is_beyond_chance(claim, tries):
                    found.append(claim)
                    group_start = len(data)
                    break
            else:
                if index in family:
                    return []
                data.append(index)
                sums.append([total + (figure or 0) for total, figure in zip(so_far, figures, strict=True)])
                for at, total in zip(reached, sums[-1], strict=True):
                    at.setdefault(total, len(data))
        return found

    def _tries(self, start: int, group_start: int, is_last: bool) -> int:
        """How many rows of an ordinary file have as good a place to match by chance."""
        if is_last and not start:
            return 1 if self.order[0] < self.order[-1] else 5
        return len(self.order) * (2 if start in (0, group_start) else 10)

    def _may_tell(self, figures: Sequence[int | None], sums: Sequence[Sequence[int]], start: int, tries: int) -> bool:
        """Small counts match all the time, so they are dismissed without a closer look."""
        rows = len(sums) - 1 - start
        least = tries * min(ODD_LABEL, chance_of_a_hole(len(self.sample)))
        for figure, before, after, unit in zip(figures, sums[start], sums[-1], self.sample.units, strict=True):
            if figure and figure == after - before:
                least *= unit / abs(figure) / rows
        return rows > 1 and least <= BEYOND_CHANCE

    @staticmethod
    def _is_beyond_chance(claim: Claim, tries: int) -> bool:
        return claim.chance_of_figures < 1 and claim.chance * tries <= BEYOND_CHANCE
