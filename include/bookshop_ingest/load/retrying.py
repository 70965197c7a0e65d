"""Trying open rejects again, once the table or the options have changed, where that is sure to be right."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, Source
from bookshop_ingest.common.errors import Guard, Refusal
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger import decisions, loads, rejects
from bookshop_ingest.ledger.decisions import Acceptance, Decision
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load import order
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.modes import Append, Changes, Merge, Mode
from bookshop_ingest.load.replacing import JoinPeriods
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.planning.order import in_order
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.merging import Precedence
from bookshop_ingest.postgres.stage import Stage
from bookshop_ingest.tables.row_history import valid_from


def retry_rejects(
    run: FeedRun, would_read: Callable[[LoadWithRejects], bool] = lambda rejecting: False, leaving: Collection[str] = ()
) -> None:
    """Try the feed's open rejects again. Any that still cannot load leave a note, and fail no task.

    :param would_read: whether the feed, as it is now, reads a source that it loaded before it was edited
    :param leaving: the sources whose rejects are not to be tried
    """
    if not run.loads_with_rejects:
        return
    with run.warehouse.connect() as connection:
        waiting = [
            each
            for each in rejects.loads_with_rejects(connection, run.table_id)
            if each.may_come_back and each.source not in leaving and (each.settings != run.settings or each.is_accepted)
            if each.feed_id == run.known.feed_id or would_read(each)
        ]
        history = Deliveries(connection, run.table_id).delivery_log(run.options.selector) if waiting else None
    if not history:
        return
    deliveries = in_order(history.deliveries.values(), by_date=run.options.order_by != "arrival")
    ranks = {each.delivery_id: rank for rank, each in enumerate(deliveries)}
    has_new_content = {each.follows for each in deliveries if each.follows and not each.is_set_aside}
    # The newest go first, so that they close the older rejects of the same rows.
    for rejecting in sorted(waiting, key=lambda each: (ranks.get(each.delivery_id, -1), each.first_id), reverse=True):
        newer = {each for each, rank in ranks.items() if rejecting.delivery_id and rank > ranks[rejecting.delivery_id]}
        try:
            with run.locked() as connection:
                own = history.deliveries.get(rejecting.delivery_id or 0)
                origin = Origin(
                    delivery_id=rejecting.delivery_id,
                    retry_of=rejecting.first_id,
                    valid_from=valid_from(own, run.options) if own else None,
                )
                receipt = _retry(
                    run, connection, rejecting, origin, newer, is_sure=rejecting.delivery_id not in has_new_content
                )
            run.receipts += filter(None, [receipt])
        except Refusal as refusal:
            run.notes.append(
                f"The rejects of load {rejecting.load_id} stay open: {refusal.headline}. {_answers(rejecting)}"
            )


def _answers(rejecting: LoadWithRejects) -> str:
    return f"`accept {rejecting.load_id}` tries them, and `accept {rejecting.load_id} --skip` gives them up"


def _retry(
    run: FeedRun,
    connection: Connection,
    rejecting: LoadWithRejects,
    origin: Origin,
    newer_files: set[int | None],
    *,
    is_sure: bool,
) -> Receipt | None:
    """Load those of one load's rejects that are sure to be wanted, or that a person has accepted.

    :param newer_files: the ids of the deliveries that come after its own
    :param is_sure: its file's name has had no new content
    """
    [load_id], table = loads.reserve_ids(connection), run.table
    key = table.key if set(table.key) <= set(rejecting.columns or ()) else ()
    stored = Stage(
        connection=connection,
        table=table,
        name=table.name,
        columns=(),
        load_id=None,
        key=key,
        period=run.options.period,
    )
    condition = rejects.is_untouched(stored, run.table_id, rejecting) if is_sure else "false"
    taken, left = rejects.take_for_retry(
        connection, rejecting.load_id, load_id, "true" if rejecting.is_accepted else condition
    )
    if rejecting.is_accepted:
        decisions.decide(connection, [rejecting.load_id], Decision.USED_UP)
    if left:
        run.notes.append(
            f"{left:,} rejects of {rejecting.source} may have been mended or sent again since; {_answers(rejecting)}"
        )
    if not taken or not rejecting.reading:
        return None

    # Files and records have no order among each other but that of their loads.
    newer = [
        each.load_id
        for each in loads.past(connection, run.table_id)
        if not each.voided
        if (
            each.delivery_id in newer_files
            if each.delivery_id and rejecting.delivery_id
            else (each.retry_of or each.load_id) > rejecting.first_id
        )
    ]
    guards = Guards([Acceptance(rejecting.load_id, Guard.MAYBE_OLDER, None)] * rejecting.is_accepted)
    with Load(run, rejecting.source, guards=guards, options=replace(run.options, max_rejected=float("inf"))) as load:
        load.context.conventions = rejecting.reading["conventions"]
        load.context.note(f"The open rejects of load {rejecting.load_id} were tried again")
        source, lacks_a_key = _source_of(load, connection, rejecting, load_id, len(key))

        def choose_mode(plan: ColumnPlan) -> Mode:
            if not (plan.key or plan.period):
                return Append()
            own_order = order.older_than(connection, table, run.table_id, newer, plan.period)
            mode = (
                JoinPeriods
                if plan.period
                else _IntoSnapshot
                if run.options.snapshot and rejecting.delivery_id
                else Merge
            )
            others = [each for each in run.loads_with_rejects if each.load_id != rejecting.load_id]
            # Nothing was known of the row for a key that could not be read, so nothing shows that it is untouched.
            return mode(
                order=own_order,
                loads_with_rejects=others,
                columns_of_others=run.columns_of_others,
                updates_are_in_doubt=lacks_a_key,
            )

        with load.errors_translated(), connection.savepoint(f"load_{load_id}") as roll_back:
            changes = load.write(connection, load_id, source, choose_mode, roll_back)
            assert isinstance(changes, Changes), "None of these modes declines to load"
            return load.record(connection, load_id, changes, origin)


class _IntoSnapshot(Merge):
    """Merges returning rejects into a snapshot's table, where versions do not count."""

    def precedence(self, writer: Writer, stage: Stage) -> Precedence:
        return replace(super().precedence(writer, stage), by_version=False)


def _source_of(
    load: Load, connection: Connection, rejecting: LoadWithRejects, load_id: int, key_length: int
) -> tuple[Source, bool]:
    """The rejects as their source wrote them, and whether the key of any could not be read."""
    rules, batches = FormatRules(**(rejecting.reading or {})["rules"]), load.enter_context(Spool[Batch]())
    parts, lacks_a_key = dict[int, str](), False
    for rows in rejects.taken_rows(connection, rejecting.load_id, load_id):
        lacks_a_key |= any(None in (identity or [None])[:key_length] for *_, identity in rows)
        for (part, name, _), alike in groupby(rows, key=lambda row: (row[0], row[1], list(row[3]))):
            parts[part] = name or ""
            batches.append(_to_batch(list(alike), rules).in_part(part))
    names = [parts.get(part, "") for part in range(max(parts) + 1)]
    return Source(rejecting.source, lambda context: iter(batches), names), lacks_a_key


def _to_batch(rows: Sequence[tuple[Any, ...]], rules: FormatRules) -> Batch:
    """Turn stored rejects back into a batch.

    :param rows: as `taken_rows` gives them, all with the same fields
    """
    _, _, numbers, raws, kinds, _ = zip(*rows, strict=True)

    def having(kind: str, name: str) -> Any:
        flags = np.array([name in each[kind] for each in kinds])
        return flags if flags.any() else None

    columns = {
        name: Cells(
            pa.array([raw[name] for raw in raws], pa.string()),
            having("literal", name),
            having("absent", name),
            json_strings=name in kinds[0]["whole"],
        )
        for name in raws[0]
    }
    return Batch(np.array(numbers, np.int64), columns, rules=rules, deleted=having("deleted", "*"))
