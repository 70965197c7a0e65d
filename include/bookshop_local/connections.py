"""The connections that commands use: the user's own, from `.env.local`, or else local ones."""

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

from bookshop_ingest.common.options import Options, PgpKeys
from bookshop_ingest.postgres.database import Warehouse, libpq_parameters
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_local.errors import CommandError
from bookshop_local.postgres import Postgres
from bookshop_local.project import API_CONN_ID, ERP_CONN_ID, WAREHOUSE_CONN_ID, Project
from bookshop_local.stack import libpq_settings, local_settings

if TYPE_CHECKING:
    from bookshop_ingest.sources.api.client import Client
    from bookshop_ingest.sources.databases.reading import Database


@contextmanager
def open_client(project: Project, arguments: Namespace, warehouse: Callable[[], Warehouse]) -> Iterator[Client]:
    """For one of the user's own connections, or else for the stand-in shop, started for the purpose."""
    from bookshop_ingest.ledger.vault import WarehouseVault
    from bookshop_ingest.sources.api.client import Client
    from bookshop_local.standin.api import TOKEN, ShopApi
    from bookshop_local.standin.web import Server, serving

    with ExitStack() as started:
        if is_personal(project, arguments.api_conn, API_CONN_ID):
            with with_airflow():
                from bookshop import BookshopApiHook

                api = BookshopApiHook(arguments.api_conn, api=arguments.api).api
        else:
            server = Server("127.0.0.1", 0, ShopApi().respond)
            started.enter_context(serving(server))
            api = Api(f"{server.url}/api", ApiSettings.parse({}, arguments.api), token=TOKEN)
        timezone = Options.of(arguments).timezone
        client = Client(replace(api, timezone=timezone, read_again=None, vault=lambda: WarehouseVault(warehouse())))
        with client.http:
            yield client


@contextmanager
def open_warehouse(project: Project, conn_id: str) -> Iterator[Warehouse]:
    """One of the user's own connections, or else the local warehouse, started if need be."""
    if is_personal(project, conn_id, WAREHOUSE_CONN_ID):
        yield plain_warehouse(os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"]) or _warehouse_by_airflow(conn_id)
        return
    with Postgres(project.state / "postgres", 5544) as postgres:
        yield Warehouse(libpq_settings(local_settings(project, postgres)["connections"][conn_id]))


@contextmanager
def open_database(project: Project, conn_id: str) -> Iterator[Database]:
    """One of the user's own connections, or else the stand-in, started if need be."""
    with ExitStack() as started:
        if not is_personal(project, conn_id, ERP_CONN_ID):
            postgres = started.enter_context(Postgres(project.state / "postgres", 5544))
            local = local_settings(project, postgres)["connections"][conn_id]
            os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps(local)
        with with_airflow():
            from bookshop import source_database

            database = source_database(conn_id)
        yield database


def read_pgp_keys(project: Project, conn_id: str | None) -> PgpKeys | None:
    if conn_id is None or not is_personal(project, conn_id, None):
        return None
    with with_airflow():
        from bookshop import pgp_keys

        return pgp_keys(conn_id)


def plain_warehouse(definition: str) -> Warehouse | None:
    """A connection as JSON or as a URI, unless it needs Airflow, whose import takes longer than a small load."""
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
    """The stand-ins' made-up rows must never reach a warehouse of the user's own."""
    personal, name = project.personal_settings(), f"AIRFLOW_CONN_{source_id.upper()}"
    if f"AIRFLOW_CONN_{warehouse_id.upper()}" in personal and name not in personal:
        raise CommandError(f"{warehouse_id} is your own, but {source_id} is not. Add {name} to .env.local.")


def is_personal(project: Project, conn_id: str, local_conn_id: str | None) -> bool:
    personal, name = project.personal_settings(), f"AIRFLOW_CONN_{conn_id.upper()}"
    if name in personal:
        os.environ.update(personal)
    elif conn_id != local_conn_id:
        raise CommandError(f"There is no connection {conn_id}. Add {name} to .env.local.")
    return name in personal


@contextmanager
def with_airflow() -> Iterator[None]:
    """Only within this is Airflow imported, to read a connection just as a task would."""
    with tempfile.TemporaryDirectory() as home, redirect_stdout(sys.stderr):
        os.environ |= {"AIRFLOW_HOME": home, "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        yield
