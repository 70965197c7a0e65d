from types import SimpleNamespace

import pytest

from bookshop_local.stack import libpq_settings
from tests.support.database import Database


@pytest.fixture
def api(shop, connections, connect):
    """The test's own shop, as the default API connection."""
    connect("bookshop_api_default", conn_type="bookshop", host=shop.url, password=shop.token)
    return shop


@pytest.fixture(scope="session")
def mariadb(stack):
    from tests.support.mariadb import mariadb

    with mariadb(stack.folder / "mariadb") as running:
        yield running


@pytest.fixture
def postgresql(stack, connections, connect):
    """Its settings would print values in other ways than usual."""
    stack.postgres.ensure_database("source", "erp", "stand-in-password")
    source = Database(libpq_settings(fields := stack.settings["connections"]["erp"] | {"schema": "source"}))
    source.run("""
        drop schema if exists shop cascade; create schema shop;
        alter database source set datestyle = 'German'; alter database source set timezone = 'Asia/Kolkata';
        alter database source set intervalstyle = 'sql_standard'; alter database source set bytea_output = 'escape'
    """)
    connect("erp", **fields)
    return SimpleNamespace(run=source.run, fields=fields, connect=source.connect)


@pytest.fixture
def mysql(mariadb, connections, connect):
    mariadb.run("drop database shop", "create database shop character set utf8mb4")
    connect("erp", **mariadb.fields)
    return mariadb
