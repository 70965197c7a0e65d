"""The two connections that the audit trail needs, looked up at most once a minute."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from bookshop import BookshopWarehouseHook
from bookshop_ingest.common.errors import Outage
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.sources.api.settings import Api, ApiSettings, base_url

LINEAGE_CONN_ID = "bookshop_lineage_default"
FRESH_SECONDS = 60
_DOUBT_SECONDS = 600


@dataclass(frozen=True)
class Ends:
    lineage: Api
    warehouse: Warehouse


class Connections:
    def __init__(self) -> None:
        self.last: Ends | None = None
        self._looked_up_at = -math.inf
        self._missed_at = math.inf

    def current(self) -> Ends | None:
        """None while there is no lineage connection."""
        if time.monotonic() - self._looked_up_at >= FRESH_SECONDS:
            self.last = self._look_up()
            self._looked_up_at = time.monotonic()
        return self.last

    def expire(self) -> None:
        """After a failure, whose remedy may be a change to a connection."""
        self._looked_up_at = -math.inf

    def _look_up(self) -> Ends | None:
        try:
            found = BaseHook.get_connection(LINEAGE_CONN_ID)
        except AirflowNotFoundException:
            # Airflow says the same when its secrets backend fails, which must not cost any events.
            self._missed_at = min(self._missed_at, time.monotonic())
            if self.last and time.monotonic() - self._missed_at < _DOUBT_SECONDS:
                raise Outage(f"The connection {LINEAGE_CONN_ID} can no longer be found") from None
            return None
        self._missed_at = math.inf
        lineage = Api(_url(found), ApiSettings(), token=found.password)
        return Ends(lineage, BookshopWarehouseHook().warehouse)


def _url(connection: Connection) -> str:
    """As in Airflow's HTTP connections, the schema is the protocol. In a URI, that field holds the path."""
    host, schema = connection.host, (connection.schema or "").strip()
    if schema.lower() not in ("http", "https"):
        return base_url(host, connection.port, schema)
    return base_url(f"{schema.lower()}://{host.strip()}" if host and "://" not in host else host, connection.port)
