"""Who is asking, and what they may read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import get_user
from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import Depends

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_ingest.errors import LoadError, Outage
from bookshop_ingest.postgres.database import Warehouse, translated_errors
from bookshop_ingest.postgres.ledger import schema
from bookshop_plugins.page.queries import Ledger, Reader

# Short, since each waiting request holds a thread that the rest of the UI shares.
_CONNECT_SECONDS = 2


class Notice(Exception):
    """Ends a view with a message in place of its content."""

    def __init__(self, status: int, title: str, text: str) -> None:
        self.status, self.title, self.text = status, title, text


@dataclass(frozen=True)
class Visit:
    user: Any
    conn_id: str

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        manager = get_auth_manager()
        # A load from the command line has no DAG. Whoever may see the warehouse's connection may see it.
        reader = Reader(
            manager.get_authorized_dag_ids(user=self.user),
            manager.is_authorized_connection(method="GET", user=self.user),
        )
        if not (reader.dag_ids or reader.sees_loose_loads):
            raise Notice(403, "Nothing to show", "You may not read any DAG, and so none of their loads.")
        try:
            with self._warehouse().connect() as connection, translated_errors("Reading the ledger"):
                if not schema.upgrade_if_present(connection):
                    raise Notice(
                        200,
                        "Nothing has been loaded yet",
                        "The warehouse is empty. Run a DAG, and its loads will appear here.",
                    )
                with connection.transaction():
                    connection.execute(
                        "set transaction read only; set local statement_timeout = '15s'; set local jit = off"
                    )
                    yield Ledger(connection, reader)
        except LoadError as error:
            title = "The warehouse is not answering" if isinstance(error, Outage) else "The ledger cannot be read"
            raise Notice(503, title, error.headline) from None

    def _warehouse(self) -> Warehouse:
        hook = BookshopWarehouseHook(self.conn_id)
        try:
            # The id comes from the URL, and must not open just any database.
            if self.conn_id == WAREHOUSE_CONN_ID or hook.connection.conn_type == hook.conn_type:
                return hook.warehouse.with_parameters(connect_timeout=_CONNECT_SECONDS, tcp_user_timeout=10_000)
        except AirflowNotFoundException:
            pass
        raise Notice(
            404,
            "No such warehouse",
            f"The page needs {self.conn_id} to be a connection of the type Bookshop warehouse.",
        )


def _visit(user: Annotated[Any, Depends(get_user)], warehouse: str = WAREHOUSE_CONN_ID) -> Visit:
    return Visit(user, warehouse)


CurrentVisit = Annotated[Visit, Depends(_visit)]
