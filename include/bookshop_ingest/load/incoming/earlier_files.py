"""What the files of one plan know of the table's other deliveries. Each load adds to it, so the ledger is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from bookshop_ingest.common.options import Options
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.resends import LoadedParts
from bookshop_ingest.planning.steps import RunPlan


class EarlierFiles:
    """The deliveries that a new file could repeat."""

    def __init__(self, ledger: Deliveries, plan: RunPlan, options: Options) -> None:
        self._ledger = ledger
        self._by_id: dict[int, Delivery] = {}
        self._by_digest: dict[str | None, list[Delivery]] = defaultdict(list)
        for delivery in plan.order:
            was_passed_over = options.snapshot and not delivery.was_loaded
            if delivery.delivery_id and (plan.is_relevant(delivery) or was_passed_over):
                self.add(delivery)

    @cached_property
    def appended_parts(self) -> LoadedParts:
        return LoadedParts(self._ledger.loaded_parts())

    def with_id(self, delivery_id: int) -> Delivery | None:
        return self._by_id.get(delivery_id)

    def with_content(self, digest: str) -> Sequence[Delivery]:
        return self._by_digest.get(digest, ())

    def add(self, delivery: Delivery) -> None:
        self._by_id[delivery.delivery_id or 0] = delivery
        self._by_digest[delivery.digest].append(delivery)

    def note_corrected(self, delivery: Delivery) -> None:
        delivery_id = delivery.delivery_id or 0
        self._by_id[delivery_id] = replace(self._by_id.get(delivery_id, delivery), is_replaced=True)
