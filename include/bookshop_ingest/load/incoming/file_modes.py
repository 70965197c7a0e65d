"""Gathering from the ledger what a file's mode needs to know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Protocol

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.ledger import loads
from bookshop_ingest.load.modes.append import EarlierRows
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.modes.periods import ReplacePeriods
from bookshop_ingest.load.modes.snapshot import Snapshot, StagedKeys
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.staging import Sender
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning import repeats
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.planner import Step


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


def merge(locked: LockedTable, step: Step, order: Order) -> Merge:
    is_new = not step.delivery.was_loaded
    return Merge(
        order=order,
        loads_with_rejects=() if step.only_fills_children else locked.facts.loads_with_rejects,
        columns_of_others=locked.columns_of_others,
        only_children=step.only_fills_children,
        is_new_to_history=is_new and bool(locked.row_history),
        is_late_for_its_date=is_new and step.is_late_for_its_date,
    )


def replace_periods(locked: LockedTable, step: Step, order: Order) -> ReplacePeriods:
    delivery = step.delivery
    own = loads.of_deliveries(locked.connection, [delivery.delivery_id or 0]) if delivery.load_ids else []
    return ReplacePeriods(
        **vars(merge(locked, step, order)),
        has_replaced_before=delivery.was_loaded and (not own or any(each.replace_by for each in own)),
        own_loads=[each.load_id for each in own],
        loads_of_its_name=[load_id for each in step.earlier_versions for load_id in each.load_ids],
    )


def snapshot(run: FeedRun, locked: LockedTable, step: Step, files: Files, is_own: Callable[[str], bool]) -> Snapshot:
    """The mode for a whole list.

    :param is_own: whether the feed reads a file of this name
    """
    selector, is_folder = run.options.selector, run.options.snapshot == "folder"
    others = [
        source
        for source, their_selector in loads.sources_of_other_feeds(locked.connection, locked.table_id, run.feed_id)
        if not is_own(source) or (their_selector and selector and their_selector != selector)
    ]
    return Snapshot(
        other_feed=min(others, default=None),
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
