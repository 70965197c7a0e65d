"""Which of a table's past loads each step of a plan must give way to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.load import order
from bookshop_ingest.load.order import NEWEST, Order, RankedLoads, Trace
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.planning.facts import Delivery, Due
from bookshop_ingest.planning.planner import Step
from bookshop_ingest.postgres.connection import Connection


class Ranking:
    """Gives each step of one plan its `Order`. The ledger is read once for all of them, and only if it is needed.

    :param deliveries: all of the table's, in their order
    :param steps: those of the plan that load
    """

    def __init__(
        self, connection: Connection, run: FeedRun, deliveries: Sequence[Delivery], steps: Sequence[Step]
    ) -> None:
        self._connection, self._run, self._deliveries, self._loading = connection, run, deliveries, steps
        self._ranked: dict[bool, RankedLoads] = {}
        # These deliveries load again as a whole, so an older file of the same run need not give way to them.
        self.yet_to_reload = {
            step.delivery.delivery_id
            for step in steps
            if step.delivery.delivery_id and step.delivery.load_ids and not (step.mends or run.options.period)
        }

    def order_of(self, step: Step, plan: ColumnPlan) -> Order:
        """Where a step stands among the table's loads, and so which rows it must leave to newer ones."""
        is_mending = bool(step.mends)
        if is_mending not in self._ranked:
            ranks = self._ranks(is_mending)
            self._ranked[is_mending] = RankedLoads(
                self._connection, self._run.table, self._run.table_id, ranks, plan.period
            )
        own = self._ranked[is_mending].above(step.rank)
        if step.mends is Due.UNDO:
            return replace(own, undone=self._freed_by_undos(step, plan))
        return replace(own, keeps_versions=self.keeps_versions) if plan.version and self._run.options.reload else own

    def _freed_by_undos(self, step: Step, plan: ColumnPlan) -> Trace | None:
        """The keys or the periods in which a file gave way only to loads that have been undone since."""
        newer = {each.delivery_id for each in self._deliveries[step.rank + 1 :] if each.delivery_id}
        rivals, last = [each for each in self._past if each.delivery_id in newer], step.delivery.load_ids[-1]
        undone = [each.load_id for each in rivals if each.load_id < last < (each.undone_by or 0)]
        subject = (
            order.period_subject(self._run.table, plan.period) if plan.period else order.key_subject(self._run.table)
        )
        if not (undone and subject):
            return None
        standing = [each.load_id for each in rivals if not each.voided]
        return order.only_in(self._connection, self._run.table_id, subject, undone, standing)

    @cached_property
    def _past(self) -> list[PastLoad]:
        """The table's loads from before this plan."""
        return loads.past(self._connection, self._run.table_id)

    def _ranks(self, is_mending: bool) -> dict[int, int]:
        """The rank of each past load that a step of this plan may have to give way to, by the load's id.

        Deliveries that are about to load again are left out, as they will overwrite the step's rows anyway.
        """
        mending = [step.delivery for step in self._loading if step.mends] if is_mending else []
        following = self.yet_to_reload | {each.delivery_id for each in mending}
        oldest = min(step.rank for step in self._loading)
        newer = {
            each.delivery_id: rank
            for rank, each in enumerate(self._deliveries)
            if rank > oldest and each.is_in_table and each.delivery_id not in following
        }
        if not (newer or mending):
            return {}
        # Files and records have no order among each other but that of their loads.
        since = min((each.load_ids[0] for each in mending), default=float("inf"))
        return {
            each.load_id: newer.get(each.delivery_id, NEWEST)
            for each in self._past
            if not each.voided and (each.delivery_id in newer or (not each.delivery_id and each.load_id > since))
        }

    @cached_property
    def keeps_versions(self) -> Trace | None:
        """The keys whose stored version a reload may not lower.

        Those are the keys of loads that are not being reloaded, and the keys that this run has reloaded already.
        """
        reloading = {step.delivery.delivery_id for step in self._loading if step.delivery.delivery_id}
        others = [each.load_id for each in self._past if not each.voided and each.delivery_id not in reloading]
        return order.keys_of(self._connection, self._run.table, self._run.table_id, others)
