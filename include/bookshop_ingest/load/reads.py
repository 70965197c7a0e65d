"""Loading one read of records: an API's pages, an export, a database's rows, or records in hand."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.mapping import ColumnPlan, is_versioned_by_time, keyless
from bookshop_ingest.contract.versions import VersionWatch
from bookshop_ingest.ledger import decisions, loads, rejects
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load import order
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.modes import Changes, Merge, Mode
from bookshop_ingest.load.replacing import FullRead, FullReadAsSnapshot
from bookshop_ingest.postgres.connection import Connection


@dataclass(frozen=True, kw_only=True)
class Read:
    """What one read of an API or a database covers.

    :param started: reads are in the order in which they began
    :param is_full: it has all the records there are
    :param deletes: the table's other rows are to go
    :param hides_old_records: even so, those older than all that it has may still exist
    :param is_bounded: it was asked for a range, so a reload does not apply to it
    :param seen_before: the routine reads should have brought every record below this version
    :param names: what the ledger calls, or has called, its source
    :param advance: given the versions that were seen, says how far the watermark moves
    """

    started: datetime
    is_full: bool = False
    deletes: bool = False
    hides_old_records: bool = True
    is_bounded: bool = False
    seen_before: datetime | int | None = None
    names: Collection[str] = ()
    advance: Callable[[Connection, VersionWatch | None], Origin] = lambda connection, seen: Origin()


def load_read(load: Load, source: Source, read: Read) -> None:
    """Load the records, and add the receipt to the run's."""
    run = load.run
    if run.options.period:
        raise Refusal("replace_by= is for files, each of which has all of a period; records merge on their key")
    with run.locked() as connection:
        [load_id] = loads.reserve_ids(connection)
        load.guards = Guards(run.acceptances.get(load.source_name, ()))
        outdated = [
            each.load_id
            for each in run.loads_with_rejects
            if read.deletes or (read.is_full and each.source in read.names)
        ]
        with connection.savepoint(f"load_{load_id}") as roll_back:
            changes = load.write(
                connection, load_id, source, lambda plan: _mode(load, connection, plan, read), roll_back
            )
            assert isinstance(changes, Changes), "None of these modes declines to load"
            origin = replace(
                read.advance(connection, load.checker.versions if load.checker else None), is_sized=read.is_full
            )
            receipt = load.record(connection, load_id, changes, origin)
        if load.written:
            rejects.close_all(
                connection, [each for each in outdated if not load.written[1].order.is_newer(each)], by=load_id
            )
        if read.is_full:
            decisions.decide(connection, [each.load_id for each in load.guards.acceptances], decisions.Decision.USED_UP)
    if origin.watermark and origin.bookmark:
        number = origin.bookmark.number
        receipt = replace(
            receipt, watermark=origin.watermark.astimezone(UTC).isoformat() if number is None else str(number)
        )
    run.receipts.append(receipt)


def _mode(load: Load, connection: Connection, plan: ColumnPlan, read: Read) -> Mode:
    run = load.run
    if not plan.key:
        raise keyless(run.table, run.source)
    # Only a read that has overtaken this one is newer, as files and records go by the order of their loads.
    since = loads.finished_since(connection, run.table_id, read.started)
    newer = [
        each.load_id for each in since if each.started_at > read.started and not (each.delivery_id or each.retry_of)
    ]
    own_order = order.older_than(connection, run.table, run.table_id, newer)
    if run.options.reload and plan.version and not read.is_bounded:
        own_order = replace(
            own_order,
            keeps_versions=order.keys_of(connection, run.table, run.table_id, [each.load_id for each in since]),
        )
    others, loads_with_rejects = run.columns_of_others, run.loads_with_rejects
    if read.deletes:
        sources = [name for name, _ in loads.sources_of_other_feeds(connection, run.table_id, run.known.feed_id)]
        return FullReadAsSnapshot(
            order=own_order,
            loads_with_rejects=loads_with_rejects,
            columns_of_others=others,
            seen_before=read.seen_before,
            other_feed=min(set(sources) - set(read.names), default=None),
            hides_old_records=read.hides_old_records,
            started=read.started if is_versioned_by_time(run.table, run.options) else None,
        )
    if read.is_full and read.names:
        return FullRead(
            order=own_order,
            loads_with_rejects=loads_with_rejects,
            columns_of_others=others,
            seen_before=read.seen_before,
        )
    return Merge(order=own_order, loads_with_rejects=loads_with_rejects, columns_of_others=others)
