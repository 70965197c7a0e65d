"""Exactly once: what the ledger says about a file that is about to load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from bookshop_ingest.batches import FileOrigin
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.errors import Refusal
from bookshop_ingest.options import Options
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger import loads as ledger


@dataclass(frozen=True)
class Ruling:
    """
    :param skip: why the file need not load
    :param replaces: the loads whose rows make way for this file's
    :param newer_loads: loads of files that are newer than this one
    :param newer_are_traceable: every row of those files names its load in `_load_id`
    """

    skip: str | None = None
    digest: str | None = None
    replaces: Sequence[int] = ()
    newer_loads: Sequence[int] = ()
    newer_are_traceable: bool = True


def in_feed(source: str, feed: str, pattern: str) -> bool:
    """Whether a file is under the prefix, and its name or the rest of its key matches in any case."""
    rest = source.removeprefix(feed).lstrip("/")
    names = (rest, source.rpartition("/")[2])
    return source.startswith(feed) and any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def rule_on(
    connection: Connection, table: Table, source: str, origin: FileOrigin, options: Options, *, appends: bool
) -> Ruling:
    if appends:
        return _rule_on_append(connection, table, source, origin.digest(), options)
    if options.snapshot:
        _refuse_other_feeds(connection, table, origin)
    newer = connection.execute(
        """
        select load_id, voided or source = any(%(reloading)s), unchanged from bookshop_meta.loads
        where table_name = %(table)s and outcome = 'success' and modified_at >= %(modified)s
          and (modified_at > %(modified)s or source > %(source)s collate "C") and source <> %(source)s
        """,
        {"table": table.name, "modified": origin.modified, "source": source, "reloading": list(origin.reloading)},
    ).fetchall()
    standing = [(load_id, unchanged) for load_id, comes_again, unchanged in newer if not comes_again]
    if options.snapshot:
        return Ruling(skip="A newer snapshot is already loaded" if standing else None)
    if origin.reloading:
        # Should the run break off, the newer files load again without being asked to.
        ledger.void(connection, table.name, sources=origin.reloading)
    return Ruling(
        newer_loads=[load_id for load_id, _ in standing],
        # A row that a newer file confirmed without changing it still names an older load.
        newer_are_traceable=LOAD_ID in table.columns and not any(unchanged for _, unchanged in standing),
    )


def _rule_on_append(connection: Connection, table: Table, source: str, digest: str, options: Options) -> Ruling:
    live = "select load_id, source, outcome from bookshop_meta.live_loads where table_name = %s"
    earlier = connection.execute(f"{live} and source = %s", [table.name, source]).fetchall()
    same = connection.execute(f"{live} and outcome = 'success' and digest = %s", [table.name, digest]).fetchone()
    own_loads = [load_id for load_id, _, outcome in earlier if outcome == "success"]

    if same and same[1] == source and options.reload:
        replaces = [same[0]]
    elif same and same[1] != source and own_loads and options.on_change == "replace":
        raise Refusal(
            f"{source} now has the same content as {same[1]}, and so cannot be its own correction; "
            "ask for the file again, or list it in skip="
        )
    elif same:
        return Ruling(skip=f"{source} has the same content as {same[1]}, already loaded", digest=digest)
    elif not earlier or options.on_change == "append":
        replaces = []
    elif not own_loads:
        raise Refusal(
            f"{source} came as a copy of another file and has changed since, so it may correct that file or be new; "
            "remove it, and send it again under that file's name or under a new one"
        )
    elif options.on_change == "replace":
        replaces = own_loads
    else:
        raise Refusal(
            f"{source} has changed since it was appended to {table.name}; "
            'pass on_change="replace" if it is a correction, or on_change="append" if it holds new rows'
        )

    if replaces and LOAD_ID not in table.columns:
        raise Refusal(
            f"{source} cannot replace its earlier rows, as {table.name} does not say which they are; "
            f"add the column `{LOAD_ID} bigint` and truncate the table, which loads every file again"
        )
    return Ruling(digest=digest, replaces=replaces)


def _refuse_other_feeds(connection: Connection, table: Table, origin: FileOrigin) -> None:
    sources = connection.execute(
        "select distinct source from bookshop_meta.live_loads where table_name = %s and outcome = 'success'",
        [table.name],
    )
    for (source,) in sources:
        if not in_feed(source, origin.feed, origin.pattern):
            raise Refusal(
                f"{table.name} also holds rows from {source}, which a snapshot would delete; "
                "give each feed a table of its own, or truncate this one if that feed has ended"
            )
