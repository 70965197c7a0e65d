"""Creating and upgrading the schema `bookshop_meta`."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import locked_transaction


@cache
def migrations() -> list[str]:
    """The scripts in order: the first makes version 1."""
    folder = files("bookshop_ingest.ledger") / "migrations"
    scripts = sorted((entry for entry in folder.iterdir() if entry.name.endswith(".sql")), key=lambda e: e.name)
    return [script.read_text("utf-8") for script in scripts]


def stored_version(connection: Connection) -> int:
    """The schema's version, or 0 before the first load. Refuses one that is newer than we know."""
    # Not to_regclass, whose cache may not yet know what a concurrent task has just committed.
    if not connection.execute(
        "select from pg_tables where schemaname = 'bookshop_meta' and tablename = 'migrations'"
    ).fetchall():
        return 0
    [(version,)] = connection.execute("select coalesce(max(version), 0) from bookshop_meta.migrations")
    if version > len(migrations()):
        raise Refusal(
            f"bookshop_meta is at version {version}, but this Bookshop knows only {len(migrations())}; upgrade Bookshop"
        )
    return int(version)


def upgrade_ledger(connection: Connection) -> None:
    if stored_version(connection) == len(migrations()):
        return
    with locked_transaction(connection, "migrations"):
        # An administrator may have made the schema for a user who cannot, and `if not exists` needs the right.
        if not connection.execute("select from pg_namespace where nspname = 'bookshop_meta'").fetchall():
            connection.execute("create schema bookshop_meta")
        applied = stored_version(connection)
        for version, script in enumerate(migrations()[applied:], applied + 1):
            connection.execute(script.encode())
            connection.execute("insert into bookshop_meta.migrations (version) values (%s)", [version])


def upgrade_if_present(connection: Connection) -> bool:
    """Upgrade the ledger if there is one, and return whether there is. A reader must not create it."""
    version = stored_version(connection)
    if 0 < version < len(migrations()):
        upgrade_ledger(connection)
    return bool(version)


def refuse_if_outdated(connection: Connection) -> None:
    """Refuse a dry run on an old ledger, as migrating it there would hold up all its users until the run ends."""
    if 0 < stored_version(connection) < len(migrations()):
        raise Refusal(
            "bookshop_meta is from an older Bookshop, and a dry run that migrated it would hold up its other users; "
            "try it on another warehouse, or deploy this version first"
        )
