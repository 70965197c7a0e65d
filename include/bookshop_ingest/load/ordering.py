"""Rows that load after newer ones must leave what loading them in order would."""

from __future__ import annotations

from collections.abc import Sequence

from bookshop_ingest.contract.mapping import Mapper, Plan
from bookshop_ingest.contract.table import EXTRA, LOAD_ID
from bookshop_ingest.load.history import FileHistory
from bookshop_ingest.load.modes import Merge
from bookshop_ingest.postgres.ledger import loads
from bookshop_ingest.postgres.ledger.deliveries import Deliveries, NewerDelivery
from bookshop_ingest.postgres.stage import Precedence


def merge_in_order(
    history: FileHistory, ledger: Deliveries, newer: Sequence[NewerDelivery], plan: Plan, mapper: Mapper
) -> tuple[Merge, list[int]]:
    """The mode, and the newer deliveries that must load again if it overwrites their rows."""
    run, own = history.run, mapper.filled - {*plan.key, plan.version}
    overlapping = [each for each in newer if each.columns is None or each.is_partial or own.intersection(each.columns)]
    # Each load changes only its own fields of `_extra`, so none covers another's.
    covering = [
        each.load_id
        for each in overlapping
        if not each.is_partial and (each.columns is None or own.issubset(set(each.columns) - {EXTRA}))
    ]
    # A row that a newer file confirmed without changing it, or that another load has updated since, hides that.
    is_traceable = not overlapping or (
        LOAD_ID in run.table.columns
        and len(covering) == len(overlapping)
        and not any(each.unchanged for each in overlapping)
        and not loads.have_others_written(ledger.connection, ledger.table_id, since=min(covering), but_for=covering)
    )
    filled_before = {name for feed in (run.known, *run.other_feeds) for name in feed.columns}
    delivery_ids = [each.delivery_id for each in overlapping]
    merge = Merge(
        precedence=Precedence(newer_loads=covering, others_are_older=is_traceable),
        newer_may_delete=any(each.is_partial for each in overlapping),
        unheard_of=own - filled_before if filled_before and overlapping else (),
        columns_of_newer={name for each in overlapping for name in each.columns or own},
        newer_can_load_again=history.available.issuperset(delivery_ids),
        columns_of_others=[other.columns for other in run.other_feeds],
    )
    return merge, delivery_ids
