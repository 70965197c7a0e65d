"""The two connections that the audit trail needs, looked up at most once a minute."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from bookshop import BookshopWarehouseHook
from bookshop_ingest import Api, ApiSettings, Outage, Warehouse, base_url

LINEAGE_CONN_ID = "bookshop_lineage_default"
FRESH_SECONDS = 60
_MISSING_GRACE_SECONDS = 600


@dataclass(frozen=True)
class Destinations:
    """Where events go: into the warehouse first, and from there to the lineage service."""

    lineage: Api
    warehouse: Warehouse


class Connections:
    def __init__(self) -> None:
        self.last: Destinations | None = None
        self._looked_up_at = -math.inf
        self._missing_since = math.inf

    def current(self) -> Destinations | None:
        """The destinations as they were last looked up, or None while there is no lineage connection."""
        if time.monotonic() - self._looked_up_at >= FRESH_SECONDS:
            self.last = self._look_up()
            self._looked_up_at = time.monotonic()
        return self.last

    def expire(self) -> None:
        """Look the connections up again at their next use, since a failure may be mended by editing one."""
        self._looked_up_at = -math.inf

    def _look_up(self) -> Destinations | None:
        try:
            found = BaseHook.get_connection(LINEAGE_CONN_ID)
        except AirflowNotFoundException:
            # Airflow also says "not found" when its secrets backend fails. So that no event is dropped then, a
            # connection that has gone missing counts as an outage for a while.
            self._missing_since = min(self._missing_since, time.monotonic())
            if self.last and time.monotonic() - self._missing_since < _MISSING_GRACE_SECONDS:
                raise Outage(f"The connection {LINEAGE_CONN_ID} can no longer be found") from None
            return None
        self._missing_since = math.inf
        lineage = Api(_url(found), ApiSettings(), token=found.password)
        return Destinations(lineage, BookshopWarehouseHook().warehouse)


def _url(connection: Connection) -> str:
    """The lineage service's URL.

    As in Airflow's HTTP connections, the field `schema` may be the protocol. In a connection that was given as a URI,
    it holds the path.
    """
    host, schema = connection.host, (connection.schema or "").strip()
    if schema.lower() not in ("http", "https"):
        return base_url(host, connection.port, schema)
    return base_url(f"{schema.lower()}://{host.strip()}" if host and "://" not in host else host, connection.port)
