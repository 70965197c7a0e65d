"""Gathering from the ledger what a file's mode needs to know."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Protocol

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.ledger import loads
from bookshop_ingest.load.modes.append import EarlierRows
from bookshop_ingest.load.modes.merge import Merge, PastStates
from bookshop_ingest.load.modes.others import other_feeds
from bookshop_ingest.load.modes.periods import ReplacePeriods
from bookshop_ingest.load.modes.snapshot import Snapshot, StagedKeys
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.relatives import Relatives
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.staging import Sender
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning import repeats
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.order import date_that_counts
from bookshop_ingest.planning.steps import Step
from bookshop_ingest.tables.traced_keys import Traced

# Files that came this close together speak of the same time.
_AT_ONE_TIME = timedelta(minutes=10)


class Files(Protocol):
    """The store from which a plan's files are fetched."""

    def source(self, name: str) -> Source: ...

    def content(self, name: str) -> Content: ...

    def content_in_hand(self, name: str) -> Content | None:
        """The content of the file that was fetched last, if it is this one and could be unpacked. Fetches nothing."""

    def source_aside(self, name: str) -> AbstractContextManager[Source]:
        """Fetch a second file, without letting go of the one in hand."""

    def settles_at(self, name: str) -> datetime | None:
        """For a snapshot's folder, the time until which more of its parts may come."""


def merge(run: FeedRun, locked: LockedTable, step: Step, order: Order) -> Merge:
    decides = run.options.delete_others
    if decides is None and order.newer_lists:
        declared = {feed.feed_id: feed.delete_others for feed in (locked.feed, *locked.other_feeds)}
        decides = declared.get(order.newer_lists[-1].feed_id or 0)
    return Merge(
        order=order,
        loads_with_rejects=() if step.only_fills_children else locked.facts.loads_with_rejects,
        columns_of_others=locked.columns_of_others,
        only_children=step.only_fills_children and not run.options.snapshot,
        keeps_history=bool(locked.row_history),
        past_states=_past_states(run, locked, step, order),
        newer_list_decides=decides,
        is_late_for_its_date=step.is_late_for_its_date and not step.delivery.was_loaded,
    )


def _past_states(run: FeedRun, locked: LockedTable, step: Step, order: Order) -> PastStates | None:
    history, delivery = locked.row_history, step.delivery
    if not (history and history.exists and step.valid_from and (order.has_newer or step.is_only_compared)):
        return None
    has_left_states = (delivery.delivery_id or 0) > history.record.after_delivery and bool(delivery.load_ids)
    if delivery.was_loaded and not (run.options.reload and has_left_states):
        return None
    dated = date_that_counts(delivery, run.options)
    until = step.valid_from + (timedelta(days=1) if dated and not dated.has_time else _AT_ONE_TIME)
    return PastStates(history.states(locked.connection, locked.table), step.valid_from, until, delivery.was_loaded)


def replace_periods(run: FeedRun, locked: LockedTable, relatives: Relatives, order: Order) -> ReplacePeriods:
    delivery = relatives.step.delivery
    own = loads.of_deliveries(locked.connection, [delivery.delivery_id or 0]) if delivery.load_ids else []
    return ReplacePeriods(
        **vars(merge(run, locked, relatives.step, order)),
        traced=Traced.periods(locked.connection, locked.table, locked.table_id, run.options.period),
        relatives=relatives,
        has_replaced_before=delivery.was_loaded and (not own or any(each.replace_by for each in own)),
        own_loads=[each.load_id for each in own],
    )


def snapshot(
    run: FeedRun, locked: LockedTable, step: Step, order: Order, files: Files, own_deliveries: Collection[int | None]
) -> Snapshot:
    is_folder = run.options.snapshot == "folder"
    return Snapshot(
        **vars(merge(run, locked, step, order)),
        others=other_feeds(run, locked, lambda past: past.delivery_id in own_deliveries),
        is_only_compared=step.is_only_compared,
        predecessor=_stage_keys(run, locked, files, step.predecessor.name) if step.predecessor else None,
        settles_at=files.settles_at(step.name),
        lost_parts=repeats.lost_parts(step, files.content(step.name)) if is_folder else 0,
        must_end_with_line_end=loads.last_ended_with_line_end(locked.connection, locked.table_id),
    )


def _stage_keys(run: FeedRun, locked: LockedTable, files: Files, name: str) -> StagedKeys | None:
    """Stage another file only to compare keys with it. One that cannot be read must not hold up the file in hand."""
    options = replace(run.options, max_rejected=float("inf"), children=None)
    with suppress(Refusal), Reader(run, name, options=options) as reader, files.source_aside(name) as source:
        while (batches := reader.read(source, locked.tables)) and batches.plan.key:
            checked = reader.check(batches, locked.facts.erased, keeps_rejected_keys=True)
            with suppress(Reread), locked.connection.transaction():
                sender = Sender(locked, checked, 0, reader, run.warehouse.stop_if_cancelled)
                return StagedKeys(name, sender.stage(Order(), purpose="aside").stage.name)
    return None


def earlier_rows(locked: LockedTable, step: Step, corrects: Sequence[Delivery]) -> EarlierRows | None:
    """The rows that a file takes the place of: its own, and those of the deliveries that it corrects."""
    deliveries = [*corrects, step.delivery]
    ids = {each.delivery_id or 0 for each in deliveries if each.load_ids}
    if not ids:
        return None
    past = loads.of_deliveries(locked.connection, ids)
    standing = {load_id for each in deliveries if each.is_in_table for load_id in each.load_ids}
    last_written = {each.delivery_id: each for each in past if each.load_id in standing and each.outcome == "success"}
    return EarlierRows(
        load_ids=[each.load_id for each in past],
        count=sum(each.inserted for each in last_written.values()),
        are_unstamped=any(each.is_in_table and each.delivery_id not in last_written for each in deliveries),
        are_corrected=not step.delivery.was_loaded,
    )
