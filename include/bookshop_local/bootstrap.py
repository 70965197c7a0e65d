"""Prepares Airflow's database, as `astro dev start` does. It runs in a process of its own, with Airflow's settings.

The stand-ins have new ports at each start, so the settings are applied each time. What the user has changed stays.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from bookshop_plugins import airflow_internals as internals

_FIELDS = ("conn_type", "host", "schema", "login", "password", "port")


def merged(stored: Any, before: Any, now: Any) -> Any:
    """A three-way merge of a setting, which takes the new value unless the user has changed the stored one.

    Dictionaries are merged key by key, and None stands for a setting that is absent.

    :param stored: the value in Airflow's database
    :param before: the value that was applied at the last start
    :param now: the value to apply at this start
    """
    if all(isinstance(each, dict) for each in (stored, before, now)):
        values = {name: merged(stored.get(name), before.get(name), now.get(name)) for name in {**stored, **now}}
        return {name: value for name, value in values.items() if value is not None}
    return now if stored == before else stored


def _apply_connections(before: dict[str, Any], now: dict[str, Any]) -> None:
    with internals.create_session() as session:
        rows = {row.conn_id: row for row in session.query(internals.Connection)}
        for conn_id, fields in now.items():
            row = rows.get(conn_id)
            stored = row and {name: getattr(row, name) or None for name in _FIELDS} | {"extra": row.extra_dejson}
            if (result := merged(stored, before.get(conn_id), fields)) is None:
                continue
            row = row or internals.Connection(conn_id=conn_id)
            for name in _FIELDS:
                setattr(row, name, result.get(name))
            row.extra = json.dumps(result["extra"])
            session.add(row)


def main(settings_file: str, applied_file: str) -> None:
    now = json.loads(Path(settings_file).read_text("utf-8"))
    before = json.loads(Path(applied_file).read_text("utf-8")) if Path(applied_file).exists() else {}
    internals.upgradedb()
    for name, value in now["variables"].items():
        last = before.get("variables", {}).get(name)
        if internals.Variable.get(name, None) == (None if last is None else str(last)):
            internals.Variable.set(name, value)
    for pool in now["pools"]:
        if pool not in before.get("pools", ()):
            internals.Pool.create_or_update_pool(
                pool["pool_name"], pool["pool_slot"], pool["pool_description"], include_deferred=False
            )
    # The settings are recorded as applied straight after the connections change. If a failure came between the two,
    # the next start would take the new ports for the user's own changes.
    _apply_connections(before.get("connections", {}), now["connections"])
    Path(settings_file).replace(applied_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
