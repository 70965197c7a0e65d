"""Who is asking, and what they may read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any

from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import Depends
from psycopg.errors import QueryCanceled

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_ingest import LoadError, Outage
from bookshop_ingest.inspection import translated_errors, upgrade_if_present
from bookshop_plugins import retired_feeds
from bookshop_plugins.airflow_internals import DagAccessEntity, DagDetails, get_auth_manager, get_user
from bookshop_plugins.page.queries import Ledger
from bookshop_plugins.repairs import REPAIR_DAG_ID

# This is short, since each waiting request holds a thread that the rest of the UI shares.
_CONNECT_SECONDS = 2


class Notice(Exception):
    """Ends a view with a message in place of its content."""

    def __init__(self, status: int, title: str, text: str) -> None:
        self.status, self.title, self.text = status, title, text


@dataclass(frozen=True)
class Visit:
    """One request, by a user who has logged in, for one warehouse."""

    user: Any
    conn_id: str

    @property
    def may_see_connections(self) -> bool:
        return bool(get_auth_manager().is_authorized_connection(method="GET", user=self.user))

    @property
    def may_repair(self) -> bool:
        """Whether to show the repair buttons. They call Airflow's own API, which checks the right for itself."""
        asked = {"method": "POST", "access_entity": DagAccessEntity.RUN, "details": DagDetails(id=REPAIR_DAG_ID)}
        return bool(get_auth_manager().is_authorized_dag(user=self.user, **asked))

    def readable_dag_ids(self) -> list[str]:
        """The ids of the DAGs whose loads the user may see.

        A load from the command line has no DAG, and goes by the empty id. Whoever may see connections may see it.
        """
        dag_ids = list(get_auth_manager().get_authorized_dag_ids(user=self.user))
        return [*dag_ids, ""] if self.may_see_connections else dag_ids

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """Open the warehouse's ledger in a read-only transaction. Whatever prevents that raises a `Notice`."""
        if not (dag_ids := self.readable_dag_ids()):
            raise Notice(403, "Nothing to show", "You may not read any DAG, and so none of their loads.")
        hook = self._hook()
        # The id comes from the URL and may name any database. So a plain PostgreSQL connection is treated as a
        # warehouse only once a ledger is found in it.
        is_warehouse = self.conn_id == WAREHOUSE_CONN_ID or hook.connection.conn_type == hook.conn_type
        try:
            warehouse = hook.warehouse.with_parameters(connect_timeout=_CONNECT_SECONDS, tcp_user_timeout=10_000)
            with warehouse.connect() as connection, translated_errors("Reading the ledger"):
                if not upgrade_if_present(connection):
                    text = "The warehouse is empty. Run a DAG, and its loads will appear here."
                    raise Notice(200, "Nothing has been loaded yet", text) if is_warehouse else self._no_warehouse()
                retired_feeds.update_ledger(connection, self.conn_id)
                with connection.transaction():
                    connection.execute(
                        "set transaction read only; set local statement_timeout = '15s'; set local jit = off"
                    )
                    try:
                        yield Ledger(connection, dag_ids)
                    except QueryCanceled:
                        raise Notice(
                            503, "That took too long", "Try again, with fewer days if it is a search."
                        ) from None
        except LoadError as error:
            if not (is_warehouse or self.may_see_connections):
                raise self._no_warehouse() from None
            title = "The warehouse is not answering" if isinstance(error, Outage) else "The ledger cannot be read"
            raise Notice(503, title, str(error) if self.may_see_connections else error.headline) from None

    def _hook(self) -> BookshopWarehouseHook:
        hook = BookshopWarehouseHook(self.conn_id)
        with suppress(AirflowNotFoundException):
            if hook.connection.conn_type in (hook.conn_type, "postgres") or self.conn_id == WAREHOUSE_CONN_ID:
                return hook
        raise self._no_warehouse()

    def _no_warehouse(self) -> Notice:
        text = f"The page needs {self.conn_id} to be a PostgreSQL connection that Bookshop has loaded into."
        return Notice(404, "No such warehouse", text)


def _visit(user: Annotated[Any, Depends(get_user)], warehouse: str = WAREHOUSE_CONN_ID) -> Visit:
    return Visit(user, warehouse)


CurrentVisit = Annotated[Visit, Depends(_visit)]
