"""The local stack: a private PostgreSQL, the stand-ins, and the project's connections pointed at them."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg

from bookshop_ingest import libpq_parameters, quote
from bookshop_local.errors import CommandError
from bookshop_local.ports import Ports
from bookshop_local.postgres import Postgres
from bookshop_local.project import ERP_CONN_ID, ERP_DATA, WAREHOUSE_CONN_ID, Project

if TYPE_CHECKING:
    from bookshop_local.standin.services import StandIns

# Where a browser on the host finds the console under `astro dev start`.
PUBLISHED_CONSOLE = "localhost:8900"


@dataclass(frozen=True)
class Stack:
    folder: Path
    postgres: Postgres
    standins: StandIns
    settings: dict[str, Any]

    @property
    def warehouse(self) -> dict[str, Any]:
        return libpq_settings(self.settings["connections"][WAREHOUSE_CONN_ID])


def libpq_settings(connection: dict[str, Any]) -> dict[str, Any]:
    return libpq_parameters(connection, connection.get("extra", {}))


def local_settings(project: Project, postgres: Postgres, ports: Ports | None = None) -> dict[str, Any]:
    """The project's settings for this cluster, in which it also makes the warehouse and the stand-in database."""
    addresses, usual = {"warehouse:5432": postgres.port, "erp:5432": postgres.port}, Ports()
    if ports:
        addresses |= {f"standin:{getattr(usual, name)}": getattr(ports, name) for name in ("web", "s3", "smtp")}
        addresses[PUBLISHED_CONSOLE] = ports.web
    settings = project.settings(addresses)
    warehouse = libpq_settings(settings["connections"][WAREHOUSE_CONN_ID])
    postgres.ensure_database(warehouse["dbname"], warehouse["user"], warehouse["password"])
    erp = libpq_settings(settings["connections"].get(ERP_CONN_ID, {}))
    if erp.get("port") == postgres.port:
        postgres.ensure_database(erp["dbname"], erp["user"], erp["password"])
        _fill_stand_in_database(erp, project.root / ERP_DATA)
    return settings


def _fill_stand_in_database(parameters: dict[str, Any], script: Path) -> None:
    """Run the project's script for the stand-in database if it is new or was edited, so changes by hand last."""
    if not script.is_file():
        return
    content = script.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    with psycopg.connect(**parameters) as connection:
        query = "select shobj_description(oid, 'pg_database') from pg_database where datname = current_database()"
        if connection.execute(query).fetchone() == (digest,):
            return
        try:
            connection.execute(content)
        except psycopg.Error as error:
            raise CommandError(f"{ERP_DATA} cannot be run; correct it.\n{error}") from None
        connection.execute(f"comment on database {quote(parameters['dbname'])} is '{digest}'".encode())


@contextmanager
def running(project: Project, folder: Path, *, preferred_port: int = 0, now: datetime | None = None) -> Iterator[Stack]:
    from bookshop_local.standin import services  # The stand-ins are slow to import, and `load` needs none.

    with (
        Postgres(folder / "postgres", preferred_port) as postgres,
        services.running(project.examples, now=now) as standins,
    ):
        yield Stack(folder, postgres, standins, local_settings(project, postgres, standins.ports))


@contextmanager
def throwaway(project: Project, *, now: datetime | None = None) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory(prefix="bookshop-") as folder, running(project, Path(folder), now=now) as stack:
        yield stack
