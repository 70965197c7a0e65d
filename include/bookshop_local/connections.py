"""The connections that commands use: the user's own, from `.env.local`, or else local ones."""

from __future__ import annotations

import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING

from bookshop_ingest.options import Options
from bookshop_ingest.postgres.database import Warehouse
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_local.errors import CommandError
from bookshop_local.postgres import Postgres
from bookshop_local.project import API_CONN_ID, WAREHOUSE_CONN_ID, Project
from bookshop_local.stack import libpq_settings, local_settings

if TYPE_CHECKING:
    from bookshop_ingest.sources.api.client import Client


@contextmanager
def open_client(project: Project, arguments: Namespace, warehouse: Callable[[], Warehouse]) -> Iterator[Client]:
    """For one of the user's own connections, or else for the stand-in shop, started for the purpose."""
    from bookshop_ingest.postgres.ledger.vault import WarehouseVault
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
        with with_airflow():
            from bookshop import BookshopWarehouseHook

            warehouse = BookshopWarehouseHook(conn_id).warehouse
        yield warehouse
        return
    with Postgres(project.state / "postgres", 5544) as postgres:
        yield Warehouse(libpq_settings(local_settings(project, postgres)["connections"][conn_id]))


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
