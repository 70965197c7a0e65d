"""The connections that commands use.

A personal connection is the user's own, from `.env.local` or the shell. Without one, a default connection leads to the
local PostgreSQL or to a stand-in.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from bookshop_ingest import Api, ApiSettings, Options, PgpKeys, Warehouse, libpq_parameters
from bookshop_local import stack
from bookshop_local.errors import CommandError
from bookshop_local.ports import POSTGRES_PORT
from bookshop_local.postgres import Postgres
from bookshop_local.project import API_CONN_ID, ERP_CONN_ID, WAREHOUSE_CONN_ID, Project

if TYPE_CHECKING:
    from bookshop_ingest import Client, Database


@contextmanager
def open_client(project: Project, arguments: Namespace, warehouse: Callable[[], Warehouse]) -> Iterator[Client]:
    """A client for the user's own API or, without one, for the stand-in shop, which is started for the purpose."""
    from bookshop_ingest import Client, WarehouseVault
    from bookshop_local.standin.api import TOKEN, ShopApi
    from bookshop_local.standin.web import Server, serving

    with ExitStack() as started:
        if arguments.api_conn == API_CONN_ID and not is_personal(project, API_CONN_ID):
            server = Server("127.0.0.1", 0, ShopApi(examples=project.examples).respond)
            started.enter_context(serving(server))
            api = Api(f"{server.url}/api", ApiSettings.parse({}, arguments.api), token=TOKEN)
        else:
            require_personal(project, arguments.api_conn)
            with with_airflow():
                from bookshop import BookshopApiHook

                api = BookshopApiHook(arguments.api_conn, api=arguments.api).api
        timezone = Options.given_in(vars(arguments)).timezone
        client = Client(replace(api, timezone=timezone, read_again=None, vault=lambda: WarehouseVault(warehouse())))
        with client.http:
            yield client


@contextmanager
def open_warehouse(project: Project, conn_id: str) -> Iterator[Warehouse]:
    """The user's own warehouse or, without one, the local warehouse, which is started if need be."""
    if conn_id == WAREHOUSE_CONN_ID and not is_personal(project, conn_id):
        with _local_databases(project) as settings:
            yield Warehouse(stack.libpq_settings(settings["connections"][conn_id]))
    else:
        require_personal(project, conn_id)
        yield plain_warehouse(os.environ[variable_for(conn_id)]) or _warehouse_by_airflow(conn_id)


@contextmanager
def open_database(project: Project, conn_id: str) -> Iterator[Database]:
    """The user's own source database or, without one, the stand-in, which is started if need be."""
    with ExitStack() as started:
        if conn_id == ERP_CONN_ID and not is_personal(project, conn_id):
            _define_local(conn_id, started.enter_context(_local_databases(project)))
        else:
            require_personal(project, conn_id)
        with with_airflow():
            from bookshop import source_database

            database = source_database(conn_id)
        yield database


@contextmanager
def feed_connections(project: Project, warehouse_id: str, source_id: str | None) -> Iterator[None]:
    """Define a feed's connections for Airflow: the user's own, and local ones for those that they have not given."""
    os.environ.update(project.personal_settings())
    if source_id:
        refuse_stand_in_source(project, source_id, warehouse_id)
    local_ids = [each for each in (warehouse_id, source_id) if each and not is_personal(project, each)]
    with ExitStack() as started:
        if source_id in local_ids:
            settings = started.enter_context(
                stack.running(project, project.state, preferred_port=POSTGRES_PORT)
            ).settings
        elif local_ids:
            settings = started.enter_context(_local_databases(project))
        for conn_id in local_ids:
            _define_local(conn_id, settings)
        yield


def read_pgp_keys(project: Project, conn_id: str | None) -> PgpKeys | None:
    if conn_id is None:
        return None
    require_personal(project, conn_id)
    with with_airflow():
        from bookshop import pgp_keys

        return pgp_keys(conn_id)


def plain_warehouse(definition: str) -> Warehouse | None:
    """Read a warehouse's connection from JSON or a URI, or return None if only Airflow can read it.

    This spares most commands the import of Airflow, which takes longer than a small load.
    """
    with suppress(ValueError, TypeError, AttributeError):  # Airflow will say what is wrong with it.
        fields = json.loads(definition) if definition.lstrip().startswith("{") else _fields_of_uri(definition.strip())
        extras = fields.get("extra") or {}
        extras = json.loads(extras) if isinstance(extras, str) else extras
        if fields.get("host") and "/" not in fields["host"] and "iam" not in extras:
            return Warehouse(libpq_parameters(fields, extras))
    return None


def _fields_of_uri(uri: str) -> dict[str, Any]:
    if uri.count("://") != 1:
        raise ValueError(uri)
    parts = urlsplit(uri)
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    quoted = {"host": parts.hostname, "login": parts.username, "password": parts.password, "schema": parts.path[1:]}
    fields = {name: unquote(value or "") for name, value in quoted.items()}
    return {**fields, "port": parts.port, "extra": query.get("__extra__", query)}


def _warehouse_by_airflow(conn_id: str) -> Warehouse:
    with with_airflow():
        from bookshop import BookshopWarehouseHook

        return BookshopWarehouseHook(conn_id).warehouse


def refuse_stand_in_source(project: Project, source_id: str, warehouse_id: str) -> None:
    """Refuse to load a stand-in's made-up rows into a warehouse of the user's own."""
    if is_personal(project, warehouse_id) and not is_personal(project, source_id):
        raise CommandError(
            f"{warehouse_id} is your own, but {source_id} is not. Add {variable_for(source_id)} to .env.local."
        )


def require_personal(project: Project, conn_id: str) -> None:
    """Put the user's own settings in the environment, where Airflow reads them. They must define this connection."""
    if not is_personal(project, conn_id):
        raise _no_such_connection(conn_id)
    os.environ.update(project.personal_settings())


def is_personal(project: Project, conn_id: str) -> bool:
    return variable_for(conn_id) in project.personal_settings()


@contextmanager
def _local_databases(project: Project) -> Iterator[dict[str, Any]]:
    """Start the local PostgreSQL if need be, and give the project's settings with its connections pointed there."""
    with Postgres(project.state / "postgres", POSTGRES_PORT) as postgres:
        yield stack.local_settings(project, postgres)


def _define_local(conn_id: str, settings: dict[str, Any]) -> None:
    """Put one of the local stack's connections in the environment, where Airflow reads it."""
    if conn_id not in settings["connections"]:
        raise _no_such_connection(conn_id)
    os.environ[variable_for(conn_id)] = json.dumps(settings["connections"][conn_id])


def variable_for(conn_id: str) -> str:
    """The environment variable that defines a connection."""
    return f"AIRFLOW_CONN_{conn_id.upper()}"


def _no_such_connection(conn_id: str) -> CommandError:
    return CommandError(f"There is no connection {conn_id}. Add {variable_for(conn_id)} to .env.local.")


@contextmanager
def with_airflow() -> Iterator[None]:
    """A context in which to import and use Airflow: it gets a throwaway home, and what it prints goes to stderr."""
    with tempfile.TemporaryDirectory() as home, redirect_stdout(sys.stderr):
        os.environ |= {"AIRFLOW_HOME": home, "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        yield
