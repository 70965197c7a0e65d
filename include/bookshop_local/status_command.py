"""`bookshop status`."""

from __future__ import annotations

import json
from argparse import Namespace
from datetime import UTC, datetime
from typing import Any

from bookshop_ingest import upgrade_ledger
from bookshop_ingest.inspection import MOST_COUNTED, FeedStatus, of_feeds, translated_errors
from bookshop_local.connections import open_warehouse
from bookshop_local.errors import CommandError
from bookshop_local.project import Project


def status(project: Project, arguments: Namespace) -> None:
    with (
        open_warehouse(project, arguments.conn) as warehouse,
        warehouse.connect() as connection,
        translated_errors("The ledger"),
    ):
        upgrade_ledger(connection)
        feeds = of_feeds(connection)
    if arguments.json:
        print(json.dumps(list(map(_as_object, feeds)), indent=2))
    else:
        _print_table(feeds)
    if troubled := [feed for feed in feeds if feed.needs_attention]:
        raise CommandError(
            "\n".join(f"{feed.table}: {feed.error or f'{feed.source} is {feed.state}'}" for feed in troubled)
        )


def _as_object(feed: FeedStatus) -> dict[str, Any]:
    """What `--json` says of a feed. Teams' monitoring reads these names."""
    return {
        "table": feed.table,
        "feed": feed.source,
        "state": feed.state,
        "needs_attention": feed.needs_attention,
        "last_delivery_at": _in_utc(feed.last_arrival_at),
        "last_run_at": _in_utc(feed.finished_at),
        "last_load_id": feed.load_id,
        "open_rejects": feed.open_rejects,
        # Only an error's first line is sure to hold no cell's value.
        "error": feed.error.partition("\n")[0] if feed.error else None,
    }


def _in_utc(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="seconds") if moment else None


def _print_table(feeds: list[FeedStatus]) -> None:
    rows = [("Table", "Feed", "State", "Last delivery (UTC)", "Last load", "Open rejects")]
    for feed in feeds:
        arrived = f"{feed.last_arrival_at.astimezone(UTC):%Y-%m-%d %H:%M}" if feed.last_arrival_at else "never"
        rejects = f"{feed.open_rejects:,}{'+' if feed.open_rejects == MOST_COUNTED else ''}"
        rows.append((feed.table, feed.source, feed.state, arrived, str(feed.load_id or ""), rejects))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
