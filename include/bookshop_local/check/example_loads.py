"""Runs each feed against the stand-in for its kind of source, whichever connections its entry names."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import psycopg

from bookshop_ingest import Warehouse, is_file_name, spellings
from bookshop_local.connections import variable_for
from bookshop_local.declared_feeds import Feed, UnfilledTemplate, rendered_task
from bookshop_local.errors import CommandError
from bookshop_local.project import API_CONN_ID
from bookshop_local.stack import Stack, libpq_settings
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.storage import BUCKET

_API, _BUCKET, _DATABASE, _WAREHOUSE = "example_api", "example_bucket", "example_database", "example_warehouse"
# An API's example is a single reply, and nobody signs in for it.
_ONE_REPLY = {"paging": "none", "more_path": "", "total_path": "", "token_url": "", "max_results": ""}


class ExampleLoader:
    """Loads feeds' examples into a warehouse.

    :attr without_example: the names of the feeds that have none
    :attr without_tables: those feeds' tables that no file makes, as `schema.table` or, for a mirror, `schema.*`
    """

    def __init__(self, stack: Stack, warehouse: Warehouse) -> None:
        from bookshop import BookshopStorageHook

        self.without_example: list[str] = []
        self.without_tables: list[str] = []
        self._stack = stack
        login = warehouse.current_parameters()
        fields = {"host": login["host"], "port": login["port"], "login": login["user"], "password": login["password"]}
        _define(_WAREHOUSE, {"conn_type": "postgres", "schema": login["dbname"], **fields})
        address = f"http://127.0.0.1:{stack.standins.ports.s3}"
        extra = {"bucket": BUCKET, "region_name": "us-east-1", "endpoint_url": address}
        _define(_BUCKET, {"conn_type": "bookshop_storage", "login": "none", "password": "none", "extra": extra})
        # The feeds share this, as making a client for S3 takes longer than loading an example does.
        self._storage = BookshopStorageHook(_BUCKET)

    def load(self, feed: Feed) -> None:
        """Load a feed's example or, if it has none, make its tables as far as they are known."""
        from airflow.sdk.exceptions import AirflowException

        from bookshop_feed_tasks import create_tables

        name, entry = feed[0], {**feed[1], "warehouse_conn_id": _WAREHOUSE}
        is_mirror = "schema" in entry
        has_file = not is_mirror and is_file_name(entry["table"])
        try:
            if (is_mirror or has_file) and self._load_example((name, entry)):
                return
        except AirflowException as error:
            raise CommandError(f"its example data is refused: {error}") from None
        self.without_example.append(name)
        if has_file:
            with suppress(AirflowException):  # A file that is a template can be run only by its load.
                create_tables(entry)
        elif is_mirror:
            self.without_tables.append(f"{entry['into']}.*")
        else:
            self.without_tables += [".".join(parts) for parts in spellings(entry["table"])]

    def _load_example(self, feed: Feed) -> bool:
        """Returns whether the feed has an example."""
        try:
            load: Any = rendered_task(feed)
        except UnfilledTemplate:
            return False
        _, entry = feed
        if "prefix" in entry:
            return self._load_files(load)
        return self._load_reply(load) if "endpoint" in entry else self._load_rows(load)

    def _load_files(self, load: Any) -> bool:
        """An example lies under the prefix's path, whichever server or bucket that is on, and is not encrypted."""
        load.prefix = (urlsplit(load.prefix).path if "://" in load.prefix else load.prefix).lstrip("/")
        load.hook, load.pgp_conn_id = self._storage, None
        return bool(load.load_now().load_ids)

    def _load_reply(self, load: Any) -> bool:
        """The API's settings are the entry's, and those that airflow_settings.yaml gives its connection."""
        if not self._stack.standins.api.serves(load.endpoint.partition("?")[0]):
            return False
        connections = self._stack.settings["connections"]
        extra = (connections.get(load.conn_id) or connections.get(API_CONN_ID, {})).get("extra", {})
        address = f"http://127.0.0.1:{self._stack.standins.ports.web}/api"
        _define(_API, {"conn_type": "bookshop", "host": address, "password": TOKEN, "extra": extra})
        load.conn_id, load.api = _API, {**(load.api or {}), **_ONE_REPLY}
        load.load_now()
        return True

    def _load_rows(self, load: Any) -> bool:
        """A database has an example if airflow_settings.yaml leads it to the stand-in, and that has any tables."""
        connection = self._stack.settings["connections"].get(load.conn_id, {})
        if (connection.get("host"), connection.get("port")) != ("127.0.0.1", self._stack.postgres.port):
            return False
        with psycopg.connect(**libpq_settings(connection)) as database:
            if not database.execute("select from pg_stat_user_tables limit 1").fetchall():
                return False
        _define(_DATABASE, connection)
        load.conn_id = _DATABASE
        load.load_now()
        return True


def _define(conn_id: str, fields: Mapping[str, Any]) -> None:
    os.environ[variable_for(conn_id)] = json.dumps(fields)
