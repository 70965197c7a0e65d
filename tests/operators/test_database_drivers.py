"""MySQL's TLS against real MariaDB, and what reaches other drivers. No SQL Server and no Oracle is run."""

import asyncio
import socket
import sqlite3
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import oracledb
import pymssql
import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowException

import bookshop
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.databases import mysql_session
from bookshop_ingest.sources.databases.mysql import MySQL
from bookshop_ingest.sources.databases.others import OtherDatabase
from bookshop_ingest.sources.databases.reading import Bounds
from bookshop_ingest.sources.databases.selection import Selection
from bookshop_local.postgres import private_folder
from tests.support.context import run
from tests.support.mariadb import mariadb as start_mariadb
from tests.support.tls import issue

SINCE = Bounds(datetime(2026, 1, 2, tzinfo=UTC), is_version=lambda name: name == "at")
QUERY = Selection(query="select at from items where label in ('10% off', '100%s', '5%%')")


def read(database, selection, bounds=None):
    return database.read(selection, bounds or Bounds(), lambda name: None)


@pytest.fixture(scope="module")
def secure(stack):
    """A MariaDB whose certificate is for 127.0.0.1, and the folder of that and of two authorities."""
    folder = private_folder(stack.folder / "mariadb-certificates")
    issue(folder, "server", issue(folder, "authority")), issue(folder, "stranger")
    settings = [f"--ssl-cert={folder}/server.crt", f"--ssl-key={folder}/server.key"]
    with start_mariadb(stack.folder / "mariadb-tls", *settings) as server:
        yield SimpleNamespace(port=server.port, folder=folder)


def is_encrypted(port, extras, host="127.0.0.1"):
    database = MySQL(host=host, port=port, database="shop", user="reader", password="reader-password", extras=extras)
    query = "select variable_value as cipher from information_schema.session_status where variable_name = 'ssl_cipher'"
    [batch] = read(database, Selection(query=query))
    return batch.columns["cipher"].text.to_pylist() != [""]


def test_tls_is_used_where_it_is_offered_unless_it_is_turned_off(secure, mariadb):
    assert is_encrypted(secure.port, {})
    assert is_encrypted(secure.port, {"ssl_mode": "required"})
    assert not is_encrypted(secure.port, {"ssl_mode": "DISABLED"})
    assert not is_encrypted(mariadb.port, {})


@pytest.mark.parametrize("extras", [{"ssl_mode": "REQUIRED"}, {"ssl": '{"cipher": "HIGH"}'}, {"ssl_verify_cert": True}])
def test_tls_that_is_asked_for_never_falls_back_to_plain_text(mariadb, extras):
    with pytest.raises(Refusal, match="offers no TLS"):
        is_encrypted(mariadb.port, extras)


def test_an_authority_is_checked_and_the_hosts_name_only_if_asked(secure):
    own, other = (f"{secure.folder}/{name}.crt" for name in ("authority", "stranger"))
    assert is_encrypted(secure.port, {"ssl": {"ca": own}}, "localhost")
    assert is_encrypted(secure.port, {"ssl_ca": own, "ssl_verify_identity": True})
    for extras, host in [
        ({"ssl": {"ca": other}}, "127.0.0.1"),
        ({"ssl_ca": other, "ssl_mode": "REQUIRED"}, "127.0.0.1"),
        ({"ssl_verify_cert": "true"}, "127.0.0.1"),
        ({"ssl_mode": "VERIFY_IDENTITY"}, "localhost"),
        ({"ssl_mode": "VERIFY_IDENTITY", "ssl": {"ca": own}}, "localhost"),
        ({"ssl_ca": own, "ssl_verify_identity": True}, "localhost"),
    ]:
        with pytest.raises(Refusal, match="is not trusted"):
            is_encrypted(secure.port, extras, host)


@pytest.mark.parametrize(
    "extras", [{"ssl_mode": "VERIFY"}, {"ssl": "yes"}, {"ssl_ca": "/none"}, {"ssl_disabled": 1, "ssl_mode": "REQUIRED"}]
)
def test_tls_settings_that_make_no_sense_are_refused(mariadb, extras):
    with pytest.raises(Refusal, match="extra"):
        is_encrypted(mariadb.port, extras)


def sent_through(driver):
    """The statement and the parameters that a read hands to a connection of this driver's."""
    sent = []
    cursor = SimpleNamespace(
        execute=lambda *arguments: sent.append(arguments), description=[("at",)], fetchall=list, fetchone=lambda: None
    )

    class Unconnected(driver.Connection):
        def __init__(self):
            self.cursor, self.close = lambda: cursor, lambda: None

        def __del__(self):
            pass

    list(read(OtherDatabase("other:///", Unconnected, "%s"), QUERY, SINCE))
    return sent[-1]


def test_sql_servers_driver_fills_in_the_bound_and_leaves_each_percent_sign():
    statement = pymssql._mssql.substitute_params(*sent_through(pymssql)).decode()
    assert QUERY.query in statement
    assert statement.endswith(pymssql._mssql.substitute_params('"at" >= %s', (datetime(2026, 1, 1),)).decode())


def test_oracles_driver_gets_a_named_bound_and_is_told_to_keep_values_whole(monkeypatch):
    monkeypatch.setattr(oracledb.defaults, "fetch_decimals", False)
    monkeypatch.setattr(oracledb.defaults, "fetch_lobs", True)
    statement, parameters = sent_through(oracledb)
    [(name, bound)] = parameters.items()
    assert (oracledb.paramstyle, bound) == ("named", datetime(2026, 1, 1))
    assert QUERY.query in statement
    assert statement.endswith(f'"at" >= :{name}')
    assert (oracledb.defaults.fetch_decimals, oracledb.defaults.fetch_lobs) == (True, False)


@pytest.mark.parametrize(
    "url", ["jdbc:sqlserver://erp;user=u;password=s3cret", "jdbc:oracle:thin:u/s3cret@erp", "DSN=erp;PWD=s3cret"]
)
def test_a_password_in_a_connections_host_reaches_neither_the_error_nor_the_ledger(
    db, connections, connect, monkeypatch, url
):
    def get_conn():
        raise RuntimeError(f"No suitable driver found for {url}")

    db.create("id integer primary key")
    connect("erp", conn_type="jdbc", host=url)
    monkeypatch.setattr(Connection, "get_hook", lambda self: SimpleNamespace(placeholder="?", get_conn=get_conn))
    with pytest.raises(AirflowException, match="No suitable driver") as failed:
        run(bookshop.BookshopSqlToWarehouseOperator(task_id="t", conn_id="erp", source="items", table="t"))
    ledger = db.run("select l::text, r::text from bookshop_meta.loads l, bookshop_meta.feed_runs r")
    assert "could not be read" in str(ledger)
    assert "s3cret" not in f"{failed.value} {ledger}"


def test_mysqls_driver_is_given_no_more_bytes_while_it_has_work_in_hand():
    (near, far), received = socket.socketpair(), []
    with near, far, closing(asyncio.SelectorEventLoop(mysql_session._OnlyWhenWaiting())) as loop:
        arrived = loop.create_future()
        loop.add_reader(near, lambda: (received.append(near.recv(9)), arrived.set_result(None)))
        far.send(b"rows")
        loop.run_until_complete(asyncio.sleep(0))
        assert received == []
        loop.run_until_complete(arrived)
        assert received == [b"rows"]


def test_blobs_come_in_batches_that_are_bounded_by_bytes(mysql):
    numbers = "with recursive n (id) as (select 1 union all select id + 1 from n where id < 60)"
    stock = OtherDatabase("sqlite:///", lambda: sqlite3.connect(":memory:"), "?")
    for database, blob in ((stock, "zeroblob(1000000)"), (bookshop.source_database("erp"), "repeat(x'00', 1000000)")):
        tracemalloc.start()
        with closing(read(database, Selection(query=f"{numbers} select {blob} as content from n"))) as batches:
            rows = sum(batch.size for batch in batches)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (rows, peak < 80_000_000) == (60, True)


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("select 1; -- done", "select 1"),
        ("select 1;; /* a; */ -- it's b\n", "select 1"),
        ("select 'a; -- b'", "select 'a; -- b'"),
        ("select 1 -- a; b", "select 1 -- a; b"),
        ("select $$; -- $$;", "select $$; -- $$"),
    ],
)
def test_only_a_querys_last_semicolon_is_dropped(query, kept):
    assert Selection(query=query).as_sql(str) == f"({kept}\n) picked"
