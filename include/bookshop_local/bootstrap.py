"""Prepares Airflow's database, as `astro dev start` does. It runs in a process of its own, with Airflow's settings."""

from __future__ import annotations

import json
import sys
from pathlib import Path


def main(settings_file: str) -> None:
    from airflow.models import Connection, Pool, Variable
    from airflow.utils.db import upgradedb
    from airflow.utils.session import create_session
    from sqlalchemy import delete

    settings = json.loads(Path(settings_file).read_text("utf-8"))
    upgradedb()
    with create_session() as session:
        session.execute(delete(Connection).where(Connection.conn_id.in_(settings["connections"])))
        for conn_id, fields in settings["connections"].items():
            session.add(Connection.from_json(json.dumps(fields), conn_id=conn_id))
    for pool in settings["pools"]:
        Pool.create_or_update_pool(
            pool["pool_name"], pool["pool_slot"], pool["pool_description"], include_deferred=False
        )
    for name, value in settings["variables"].items():
        Variable.set(name, value)


if __name__ == "__main__":
    main(sys.argv[1])
