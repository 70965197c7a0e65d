"""Taking an undone load's states out of its table's history."""

from __future__ import annotations

from bookshop_ingest.ledger import kept_rows
from bookshop_ingest.ledger.loads import PastLoad
from bookshop_ingest.postgres.stage import id_array
from bookshop_ingest.postgres.states import States, moment_sql
from bookshop_ingest.repairs.later_loads import LaterLoads


def take_out_of_history(states: States, load: PastLoad, later: LaterLoads, undo_id: int) -> None:
    """Give the periods of a load's states the rows that it had found. The table's rows must be reverted first.

    A state that a later load has confirmed stays, from the time of that load on.
    """
    table, earlier_rows = states.table, kept_rows.query(states.table, id_array([load.load_id]))
    periods = states.periods_written_by(load.load_id, earlier_rows, moment_sql(load.counts_from))
    confirmed = later.first_to_have(periods, later.of_all_columns)
    if load.is_dated_by_version:
        # The later load would have started the same state at the same version.
        rewritten = kept_rows.query(table, id_array(each.load_id for each in later.of_all_columns))
        periods = states.unless_confirmed(periods, confirmed, rewritten)
    else:
        periods = states.until_confirmed(periods, confirmed, {e.load_id: e.counts_from for e in later.of_all_columns})
    # A snapshot has also confirmed that the rows which it lacks are gone.
    if snapshots := [each.counts_from for each in later.snapshots if each.delivery_id]:
        periods = states.until(periods, moment_sql(min(snapshots)))
    states.follow_table(states.put_back(periods, earlier_rows))
    # A correction that brought a row back as it was has left no state of its own, but that row is gone again.
    removed = kept_rows.query(table, id_array([undo_id]))
    states.follow_table(states.deleted_keys(moment_sql(load.counts_from), among=removed))
