"""Which of a table's past loads each step of a plan must give way to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.load import order
from bookshop_ingest.load.modes.base import Applied
from bookshop_ingest.load.order import NEWEST, Order, RankedLoads, Trace
from bookshop_ingest.load.relatives import PlanLoads
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning.facts import Delivery, Due
from bookshop_ingest.planning.steps import RunPlan, Step


class Ranking:
    """Gives each step of one plan its `Order`. The ledger is read once for all of them, and only if it is needed.

    :param is_own: whether the run's feed has brought a delivery
    :param steps: those of the plan that load
    """

    def __init__(
        self,
        locked: LockedTable,
        options: Options,
        plan: RunPlan,
        steps: Sequence[Step],
        is_own: Callable[[Delivery], bool],
    ) -> None:
        self._connection, self._table, self._table_id = locked.connection, locked.table, locked.table_id
        self._options, self._deliveries, self._loading = options, plan.order, steps
        self.loads, self._is_own = PlanLoads(plan), is_own
        # There is one for the steps that only fill child tables, and one for the others.
        self._ranked: dict[bool, RankedLoads] = {}
        # These deliveries load again as a whole, so an older file of the same run need not give way to them.
        # In a table with a history it must, as overwriting their rows meanwhile would add states.
        self._yet_to_reload = {
            step.delivery.delivery_id
            for step in steps
            if step.delivery.delivery_id and step.delivery.load_ids and not (step.only_fills_children or options.period)
            if not locked.row_history
        }
        self._are_reloads_due = False

    def order_of(self, step: Step, plan: ColumnPlan) -> Order:
        """Where a step stands among the table's loads, and so which rows it must leave to newer ones."""
        if step.only_fills_children not in self._ranked:
            ranks = self._ranks(for_children=step.only_fills_children)
            self._ranked[step.only_fills_children] = RankedLoads(
                self._connection, self._table, self._table_id, ranks, plan.period
            )
        own = self._ranked[step.only_fills_children].above(step.rank)
        return replace(own, keeps_versions=self._keeps_versions) if plan.version and self._options.reload else own

    def note_loaded(self, step: Step, load_id: int, applied: Applied | None) -> None:
        """Let the later steps know of a delivery that has just loaded."""
        self.loads.add(step, load_id)
        self._yet_to_reload.discard(step.delivery.delivery_id or 0)
        if not (applied and applied.staged.stage.key):
            return
        if keeps_versions := applied.mode.order.keeps_versions:
            keeps_versions.hashes.add([(NEWEST, hashes) for hashes in applied.staged.tracer.key_hashes()])
        if not (applied.changes.are_none or self._are_reloads_due or self._options.snapshot):
            # This load may have overwritten rows of the files that are yet to reload, so those must load again
            # even if the run breaks off before them.
            Deliveries(self._connection, self._table_id).set_due(self._yet_to_reload, Due.LOST)
            self._are_reloads_due = True

    @cached_property
    def _past(self) -> list[PastLoad]:
        """The table's loads from before this plan."""
        return loads.past(self._connection, self._table_id)

    def _ranks(self, *, for_children: bool) -> dict[int, int]:
        """The rank of each past load that a step of this plan may have to give way to, by the load's id.

        Deliveries that are about to load again are left out, as they will overwrite the step's rows anyway.
        """
        filling = [step.delivery for step in self._loading if step.only_fills_children] if for_children else []
        following = self._yet_to_reload | {each.delivery_id for each in filling}
        oldest = min(step.rank for step in self._loading)
        newer = {
            each.delivery_id: rank
            for rank, each in enumerate(self._deliveries)
            if rank > oldest and each.is_in_table and each.delivery_id not in following
            # A snapshot takes the place of its own feed's others.
            if not (self._options.snapshot and self._is_own(each))
        }
        if not (newer or filling):
            return {}
        # Files and records have no order among each other but that of their loads.
        since = min((each.load_ids[0] for each in filling), default=float("inf"))
        return {
            each.load_id: newer.get(each.delivery_id, NEWEST)
            for each in self._past
            if not each.voided and (each.delivery_id in newer or (not each.delivery_id and each.load_id > since))
        }

    @cached_property
    def _keeps_versions(self) -> Trace | None:
        """The keys whose stored version a reload may not lower.

        Those are the keys of loads that are not being reloaded, and the keys that this run has reloaded already.
        """
        reloading = {step.delivery.delivery_id for step in self._loading if step.delivery.delivery_id}
        others = [each.load_id for each in self._past if not each.voided and each.delivery_id not in reloading]
        return order.keys_of(self._connection, self._table, self._table_id, others)
