"""Other databases as sources, through Airflow's own SQL connections."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook

from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop_ingest import Refusal

if TYPE_CHECKING:
    from bookshop_ingest import Database

# For JDBC and ODBC, a connection's host may be a whole connection string, with a login in it.
_PLAIN_HOST = re.compile(r"[^=@;?]+")


def source_database(conn_id: str) -> Database:
    """The reader for the database behind one of Airflow's SQL connections."""
    from bookshop_ingest import MySQL, OtherDatabase

    connection = BaseHook.get_connection(conn_id)
    host, port, name = connection.host or "localhost", connection.port, connection.schema
    if connection.conn_type in ("postgres", BookshopWarehouseHook.conn_type):
        return BookshopWarehouseHook(conn_id).as_source()
    if connection.conn_type == "mysql":
        login = {"user": connection.login, "password": connection.password}
        return MySQL(host=host, port=port or 3306, database=name, extras=connection.extra_dejson, **login)
    hook: Any = connection.get_hook()
    if not hasattr(hook, "placeholder"):  # Every hook for an SQL database says how it marks a query's parameters.
        raise Refusal(f"The connection {conn_id} is of the type {connection.conn_type}, which is no SQL database")
    secrets = [connection.password] if connection.password else []
    if not _PLAIN_HOST.fullmatch(host):
        secrets, host = [host, *secrets], conn_id
    server = f"{host}:{port}" if port else host
    address = f"{connection.conn_type}://{server}/{name or ''}"
    return OtherDatabase(address, hook.get_conn, hook.placeholder, secrets)
