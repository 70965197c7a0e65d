"""The loads of the files that are related to one file by their names. They are looked for only when they matter."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from bookshop_ingest.planning.order import own_date
from bookshop_ingest.planning.steps import RunPlan, Step


@dataclass
class PlanLoads:
    """The standing loads of each of a plan's deliveries, with those that the plan has added so far."""

    plan: RunPlan
    _added: dict[int, int] = field(default_factory=dict)

    def add(self, step: Step, load_id: int) -> None:
        self._added[step.rank] = load_id

    def of_ranks(self, ranks: Iterable[int]) -> list[int]:
        found: list[int] = []
        for rank in ranks:
            if self.plan.order[rank].is_in_table:
                found += self.plan.order[rank].load_ids
            if rank in self._added:
                found.append(self._added[rank])
        return found


@dataclass(frozen=True)
class Relatives:
    """One step's view of the other deliveries."""

    loads: PlanLoads
    step: Step

    @property
    def of_its_name(self) -> list[int]:
        """The loads of what its name held before."""
        return [load_id for each in self.step.earlier_versions for load_id in each.load_ids]

    @property
    def corrects_a_dated_file(self) -> bool:
        return bool(self.of_its_name and own_date(self.step.delivery))

    def of_its_series(self, *, with_later_dates: bool) -> list[int]:
        """The loads of its series' last file before it and, for a late file, of those after it."""
        return self.loads.of_ranks(self.loads.plan.neighbours_in_its_series(self.step, with_later_dates))

    def since_its_first_version(self) -> list[int]:
        """The loads of the other names' deliveries that come after the first that had its name."""
        order, own = self.loads.plan.order, {each.delivery_id for each in self.step.earlier_versions}
        first = next(rank for rank, each in enumerate(order) if each.delivery_id in own)
        others = (rank for rank in range(first, len(order)) if rank != self.step.rank)
        return self.loads.of_ranks(rank for rank in others if order[rank].delivery_id not in own)

    def disputing(self) -> dict[int, str]:
        """The loads about whose order with it the names and the uploads disagree, each with its file's name."""
        plan = self.loads.plan
        return {
            load_id: plan.order[rank].name
            for rank in plan.disputing(self.step)
            for load_id in self.loads.of_ranks([rank])
        }
