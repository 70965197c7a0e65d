"""Connections to the warehouse, and its errors in our terms."""

from __future__ import annotations

import re
import selectors
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.postgres.connection import Connection

# Local to the transaction, so that nothing stays behind on a pooled connection.
_LOAD_SETTINGS = {
    "lock_timeout": "0",
    "client_min_messages": "warning",
    "jit": "off",
    "work_mem": "128MB",
    "datestyle": "ISO",
    "extra_float_digits": "1",
}
# libpq gives no SQLSTATE for a connection that fails, so only the server's words tell classes 28 and 3D apart.
_LOGIN_REFUSED = re.compile(
    r"no password supplied|FATAL: .*(authentication failed|pg_hba\.conf|does not exist|not permitted|no such"
    r"|permission denied|requires a valid client certificate)"
)


class Warehouse:
    """A PostgreSQL database. Nested uses of `connect` share one connection.

    :param parameters: what libpq needs to connect
    :param fresh_login: gives more of them for each new connection, as a token expires while a task still runs
    """

    def __init__(self, parameters: Mapping[str, Any], fresh_login: Callable[[], Mapping[str, Any]] = dict) -> None:
        self._fresh_login = fresh_login
        self.cancelled = threading.Event()
        self._parameters = {"connect_timeout": 10, "application_name": "bookshop", **parameters}
        self._open: dict[int, Connection] = {}

    def with_parameters(self, **parameters: Any) -> Warehouse:
        return Warehouse(self._parameters | parameters, self._fresh_login)

    def current_parameters(self) -> dict[str, Any]:
        return {**self._parameters, **self._fresh_login()}

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        thread = threading.get_ident()
        if thread in self._open:
            if self._open[thread].closed:  # A load's failure must reach the ledger even if its connection broke.
                self._open[thread] = self._new_connection()
            yield self._open[thread]
            return
        self._open[thread] = self._new_connection()
        try:
            yield self._open[thread]
            self._open[thread].flush()
        finally:
            connection = self._open.pop(thread)
            _interrupt(connection)  # A task's timeout can leave a statement running.
            connection.close()

    def cancel(self) -> None:
        """Stop the work in hand. Safe from another thread or a signal handler."""
        self.cancelled.set()
        for connection in list(self._open.values()):
            _interrupt(connection)

    def stop_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Outage("The load was cancelled, and nothing was written")

    def _new_connection(self) -> Connection:
        try:
            # PgBouncer in transaction mode may lose a prepared statement.
            connection = Connection.connect(
                **self.current_parameters(), autocommit=True, prepare_threshold=None, client_encoding="utf8"
            )
        except psycopg.Error as error:
            where = f"{self._parameters.get('host', 'localhost')}:{self._parameters.get('port', 5432)}"
            if is_login_refused(error):
                raise Refusal(
                    f"The warehouse at {where} refused the login; check the connection's user, password and database",
                    str(error),
                ) from None
            raise Outage(
                f"Cannot connect to the warehouse at {where}; check that it is up, and the connection's settings",
                str(error),
            ) from None
        # A load that has waited for a lock must see what the holder committed.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return connection


def libpq_parameters(fields: Mapping[str, Any], extras: Mapping[str, Any]) -> dict[str, Any]:
    """What libpq needs of an Airflow connection. Extras that it does not know are for other tools."""
    names = {"host": "host", "port": "port", "dbname": "schema", "user": "login", "password": "password"}
    given = {name: fields[field] for name, field in names.items() if fields.get(field)}
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()} - {"client_encoding"}
    return {name: value for name, value in extras.items() if name in known and value not in (None, "")} | given


def libpq_environment(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The variables that give libpq these parameters, for those that have one."""
    names = {option.keyword.decode(): option.envvar for option in psycopg.pq.Conninfo.get_defaults()}
    return {variable.decode(): str(value) for name, value in parameters.items() if (variable := names.get(name))}


def sql_state(error: Exception) -> str | None:
    """The SQLSTATE of an error from psycopg 3, psycopg 2 or Redshift's driver."""
    fields = error.args[0] if error.args and isinstance(error.args[0], dict) else {}
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or fields.get("C")


def is_login_refused(error: Exception) -> bool:
    """Whether the server answered, and would not have this user, password or database."""
    state = sql_state(error) or ""
    return state.startswith(("28", "3D")) or bool(not state and _LOGIN_REFUSED.search(str(error)))


def drain(connection: Connection) -> None:
    """Wait until what was written has been sent. During a COPY, libpq would buffer it without bound."""
    if not connection.pgconn.flush():
        return
    with selectors.DefaultSelector() as selector:
        selector.register(connection.pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while connection.pgconn.flush():
            selector.select()
            connection.pgconn.consume_input()


def _interrupt(connection: Connection) -> None:
    with suppress(psycopg.Error):
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
            connection.cancel_safe(timeout=5)


def set_for_transaction(connection: Connection, settings: Mapping[str, str]) -> None:
    """Queue these settings, and lift the role's timeouts. The task's own timeout bounds its work."""
    timeouts = ["statement_timeout", "idle_in_transaction_session_timeout"]
    if connection.info.server_version >= 170_000:
        timeouts.append("transaction_timeout")
    for name, value in {**dict.fromkeys(timeouts, "0"), **settings}.items():
        connection.queue(f"set local {name} = '{value}'")


@contextmanager
def locked_transaction(connection: Connection, name: str, *, is_shared: bool = False) -> Iterator[None]:
    """A transaction that waits for any other of the same name, unless both are shared. It blocks no reader."""
    function = "pg_advisory_xact_lock_shared" if is_shared else "pg_advisory_xact_lock"
    with connection.transaction():
        set_for_transaction(connection, _LOAD_SETTINGS)
        connection.queue(f"select {function}(hashtextextended(%s, 0))", [f"bookshop {name}"])
        connection.flush()
        yield


@contextmanager
def translated_errors(subject: str) -> Iterator[None]:
    """Raise PostgreSQL's errors as a `Refusal` or an `Outage` about this subject."""
    try:
        yield
    except psycopg.Error as error:
        raise _translate(error, subject) from None


def _translate(error: psycopg.Error, subject: str) -> LoadError:
    state = error.sqlstate or ""
    reason, *details = _messages(error)
    # Class 54 is a row or a key that is too big, and 55000 a table that lacks a setting. No retry helps those.
    is_lasting = state.startswith(("54", "55000"))
    # These two are a failover and an idle timeout.
    if (isinstance(error, psycopg.OperationalError) and not is_lasting) or state in ("25006", "25P03"):
        return Outage(f"{subject}: the warehouse broke off the work ({reason.splitlines()[0]}); try again")
    # Only these classes are sure to keep values out of their message.
    if state.startswith(("23", "25", "42", "3F", "0A")) or is_lasting:
        remedy = "correct the data or the table" if state.startswith(("23", "54")) else "check the DDL and the rights"
        return Refusal(f"{subject}: PostgreSQL refused: {reason}; {remedy}", *details)
    return refused_value(error, subject)


def refused_value(error: psycopg.Error, subject: str) -> Refusal:
    return Refusal(
        f"{subject}: PostgreSQL refused a value ({type(error).__name__}); correct it, or change the column's type",
        *_messages(error),
    )


def _messages(error: psycopg.Error) -> list[str]:
    """PostgreSQL's reason, then any detail and hint."""
    diag = error.diag
    return [diag.message_primary or str(error), *filter(None, (diag.message_detail, diag.message_hint))]
