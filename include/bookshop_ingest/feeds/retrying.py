"""Trying open rejects again, once the table or the options have changed, where that is sure to be right."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.ledger import decisions, loads, rejects
from bookshop_ingest.ledger.decisions import Decision
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load.incoming.rejects import ReturningRejects
from bookshop_ingest.load.loader import load
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.names import numbers_in, stem
from bookshop_ingest.planning.order import in_order, valid_from


def retry_rejects(run: FeedRun, would_read: Callable[[LoadWithRejects], bool], leaving: Collection[str] = ()) -> None:
    """Try the feed's open rejects again. Any that still cannot load leave a note, and fail no task.

    :param would_read: whether the feed, as it is now, reads a source that it loaded before it was edited
    :param leaving: the sources whose rejects are not to be tried
    """
    if not run.lock.last_seen.facts.loads_with_rejects:
        return
    with run.warehouse.connect() as connection:
        waiting = [
            each
            for each in rejects.loads_with_rejects(connection, run.tables.table_id)
            if each.may_come_back and each.source not in leaving and (each.settings != run.settings or each.is_accepted)
            if each.feed_id == run.feed_id or would_read(each)
        ]
        if not waiting:
            return
        delivery_log = Deliveries(connection, run.tables.table_id).delivery_log(run.options.selector)
    deliveries = in_order(delivery_log.deliveries.values(), run.options, partial(_place_by_name, run))
    ranks = {each.delivery_id: rank for rank, each in enumerate(deliveries)}
    # The newest go first, so that they close the older rejects of the same rows.
    for rejecting in sorted(waiting, key=lambda each: (ranks.get(each.delivery_id, -1), each.first_id), reverse=True):
        from_its_own_on = deliveries[ranks[rejecting.delivery_id] :] if rejecting.delivery_id else []
        was_sent_again = any(
            each.follows and each.follows == rejecting.delivery_id and not each.is_set_aside for each in deliveries
        )
        try:
            with run.lock.held() as locked:
                receipt = _retry(run, locked, rejecting, from_its_own_on, was_sent_again=was_sent_again)
            if receipt:
                run.report.add(receipt)
        except Refusal as refusal:
            run.report.note(
                f"The rejects of load {rejecting.load_id} stay open: {refusal.headline}. {_answers(rejecting)}"
            )


def _place_by_name(run: FeedRun, delivery: Delivery) -> tuple[int, ...] | None:
    return numbers_in(stem(delivery.name)) if delivery.feed_id == run.feed_id else None


def _answers(rejecting: LoadWithRejects) -> str:
    return f"`accept {rejecting.load_id}` tries them, and `accept {rejecting.load_id} --skip` gives them up"


def _retry(
    run: FeedRun, locked: LockedTable, rejecting: LoadWithRejects, deliveries: list[Delivery], *, was_sent_again: bool
) -> Receipt | None:
    """Load those of one load's rejects that are sure to be wanted, or that a person has accepted.

    :param deliveries: if they came in a file, its delivery and then the newer ones
    :param was_sent_again: their file's name has had new content since
    """
    connection, table = locked.connection, locked.table
    [load_id] = loads.reserve_ids(connection)
    key = table.key if set(table.key) <= set(rejecting.columns or ()) else ()
    if rejecting.is_accepted:
        is_wanted = rejects.ALL
        decisions.decide(connection, [rejecting.load_id], Decision.USED_UP)
    elif was_sent_again:
        is_wanted = rejects.NONE
    else:
        is_wanted = rejects.is_untouched(connection, table, locked.table_id, rejecting, key, run.options.period)
    taken, left = rejects.take_for_retry(connection, rejecting.load_id, load_id, is_wanted)
    if left:
        note = f"{left:,} rejects of {rejecting.source} may have been mended or sent again since"
        run.report.note(f"{note}; {_answers(rejecting)}")
    if not taken:
        return None
    with Reader(run, rejecting.source, options=replace(run.options, max_rejected=float("inf"))) as reader:
        return load(
            ReturningRejects(
                run=run,
                locked=locked,
                reader=reader,
                load_id=load_id,
                rejecting=rejecting,
                key=key,
                newer_loads=_newer_loads(locked, rejecting, {each.delivery_id for each in deliveries[1:]}),
                valid_from=valid_from(deliveries[0], run.options) if deliveries else None,
            )
        )


def _newer_loads(locked: LockedTable, rejecting: LoadWithRejects, newer_files: Collection[int | None]) -> list[int]:
    newer = []
    for each in loads.past(locked.connection, locked.table_id):
        if each.delivery_id and rejecting.delivery_id:
            is_newer = each.delivery_id in newer_files
        else:  # Files and records have no order among each other but that of their loads.
            is_newer = (each.retry_of or each.load_id) > rejecting.first_id
        if is_newer and not each.voided:
            newer.append(each.load_id)
    return newer
