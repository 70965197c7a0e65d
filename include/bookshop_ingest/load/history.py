"""Writing a load's changes to its table's history."""

from __future__ import annotations

from dataclasses import replace

from bookshop_ingest.contract.mapping import is_versioned_by_time, keyless
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.base import Applied
from bookshop_ingest.postgres.states import Timing


def follow_in_history(incoming: Incoming, applied: Applied, origin: Origin) -> bool:
    """Write the load's changes to the table's history, if it has one. Returns whether their versions dated them."""
    locked, stage, options = incoming.locked, applied.staged.stage, incoming.run.options
    if not locked.row_history or incoming.run.destination.is_dry_run or applied.changes.are_none:
        return False
    if not stage.key:
        raise keyless(locked.table, incoming.reader.name, need="its rows have no place in the table's history")
    by_version = bool(stage.version) and applied.mode.goes_by_versions and is_versioned_by_time(locked.table, options)
    timing = Timing(
        delivered=origin.valid_from or incoming.reader.started_at,
        loaded=incoming.reader.started_at,
        version=locked.table.columns[stage.version] if stage.version and by_version else None,
        timezone=options.timezone,
        corrects=incoming.corrected_loads,
        is_replay=incoming.is_replay,
    )
    versions = replace(stage, name=applied.staged.earlier_versions) if applied.staged.earlier_versions else None
    locked.row_history.follow_load(
        locked.connection,
        locked.table,
        timing,
        applied.changes.written_rows,
        versions,
        has_deleted=bool(applied.changes.deleted),
    )
    return by_version
