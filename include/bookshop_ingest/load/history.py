"""Writing a load's changes to its table's history."""

from __future__ import annotations

from bookshop_ingest.contract.mapping import is_versioned_by_time, keyless
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.base import Applied


def follow_in_history(incoming: Incoming, applied: Applied, origin: Origin) -> bool:
    """Write the load's changes to the table's history, if it has one. Returns whether their versions dated them."""
    locked, stage, options = incoming.locked, applied.staged.stage, incoming.run.options
    if not locked.row_history or incoming.run.destination.is_dry_run or applied.changes.are_none:
        return False
    if not stage.key:
        raise keyless(locked.table, incoming.reader.name, need="its rows have no place in the table's history")
    by_version = bool(stage.version) and applied.mode.goes_by_versions and is_versioned_by_time(locked.table, options)
    locked.row_history.follow_load(
        locked.connection,
        locked.table,
        options,
        origin.valid_from or incoming.reader.started_at,
        applied.changes.written_rows,
        by_version=by_version,
        has_deleted=bool(applied.changes.deleted),
    )
    return by_version
