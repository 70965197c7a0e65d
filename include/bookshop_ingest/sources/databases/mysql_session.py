"""A read-only transaction on MySQL or MariaDB. Its driver is compiled and asynchronous, which only this module sees."""

from __future__ import annotations

import asyncio
import selectors
import ssl
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from bookshop_ingest.cells.csv_lines import BATCH_BYTES
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.sources.databases.mysql_tls import Protection, Tls

T = TypeVar("T")

# By default the server hangs up on a client that takes no rows for a minute.
_SETTINGS = "set time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615"
# These codes mean that the server is busy, is stopping or has timed out, or that a table has just been altered.
_TEMPORARY_ERRORS = (1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1317, 1412, 1927, 1969, 3024, 4031)
_OFFERS_TLS = 1 << 11  # This is a flag among a server's capabilities.
_LOGIN_SECONDS = 20


@contextmanager
def connected(address: str, subject: str, parameters: Mapping[str, Any], tls: Tls) -> Iterator[Session]:
    """A session, whose errors are Bookshop's.

    :param subject: what is to be read, for messages
    """
    loop = asyncio.SelectorEventLoop(_OnlyWhenWaiting())
    with closing(loop), closing(Session(loop, f"{subject} at {address}")) as session:
        session.begin(parameters, tls)
        yield session


class _OnlyWhenWaiting(selectors.DefaultSelector):
    """Looks at the socket only when the loop has nothing else to do.

    The driver takes in all that has arrived at each look, however many rows it still holds. So if the server were the
    quicker, most of a table would end up in memory.
    """

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return [] if timeout == 0 else super().select(timeout)


class Session:
    def __init__(self, loop: asyncio.AbstractEventLoop, where: str) -> None:
        try:
            import asyncmy.cursors
        except ImportError:
            raise Refusal("MySQL and MariaDB need a driver; install asyncmy") from None
        self._driver, self._loop, self._where = asyncmy, loop, where
        self._connection: Any = None
        self._is_logged_in = False

    def begin(self, parameters: Mapping[str, Any], tls: Tls) -> None:
        self._run(asyncio.wait_for(self._log_in(parameters, tls), _LOGIN_SECONDS))
        self._is_logged_in = True
        is_mariadb = "mariadb" in str(self._connection.get_server_info()).lower()
        self.rows(f"{_SETTINGS}, {'max_statement_time' if is_mariadb else 'max_execution_time'} = 0")
        self.rows("set transaction isolation level repeatable read")
        self.rows("start transaction read only")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._loop.run_until_complete(asyncio.sleep(0))  # The socket is closed in the loop's next turn.

    def rows(self, statement: str) -> Sequence[Any]:
        """The rows of a small result. Texts are bytes."""
        cursor = self._connection.cursor()
        self._run(cursor.execute(statement))
        return list(self._run(cursor.fetchall()))

    def kinds(self, query: str) -> list[tuple[str, int]]:
        """The name and the code of the type of each of a query's columns."""
        cursor = self._connection.cursor()
        self._run(cursor.execute(query))
        return [(name, kind) for name, kind, *_ in cursor.description]

    def lines(self, query: str, *, may_be_long: bool) -> Iterator[bytes]:
        """Stream a result of one column, in blocks of whole lines. The last block may be empty.

        :param may_be_long: a line may hold a blob, so that only a few can be fetched at once
        """
        cursor = self._connection.cursor(self._driver.cursors.SSCursor)
        self._run(cursor.execute(query))
        while len(block := self._run(self._next_block(cursor, 8 if may_be_long else 256))) >= BATCH_BYTES:
            yield block
        yield block

    async def _next_block(self, cursor: Any, rows_at_once: int) -> bytes:
        block = bytearray()
        while len(block) < BATCH_BYTES and (rows := await cursor.fetchmany(rows_at_once)):
            try:
                block += b"\n".join([line for (line,) in rows])
            except TypeError:  # The server gives null in place of a line that is too long.
                while await cursor.fetchmany(rows_at_once):
                    pass  # The session can take its next statement only once the result has been read.
                raise Refusal(f"A row of {self._where} is longer than max_allowed_packet; raise that") from None
            block += b"\n"
        return bytes(block)

    async def _log_in(self, parameters: Mapping[str, Any], tls: Tls) -> None:
        is_optional = tls.protection is Protection.PREFERRED
        context = None if is_optional and parameters["unix_socket"] else tls.context()
        try:
            await self._connect(parameters, context)
        except self._driver.errors.MySQLError:
            capabilities = getattr(self._connection, "server_capabilities", None)
            if not (context and capabilities) or capabilities & _OFFERS_TLS:
                raise
            if not is_optional:
                raise Refusal(f"{self._where} offers no TLS, which the connection asks for; turn it on there") from None
            await self._connect(parameters, None)

    async def _connect(self, parameters: Mapping[str, Any], context: ssl.SSLContext | None) -> None:
        # Without TLS, MySQL 8 takes a password only when it is encrypted with the server's public key.
        self._connection = self._driver.Connection(
            **parameters, ssl=context, charset="utf8mb4", use_unicode=False, allow_public_key_retrieval=True
        )
        await self._connection.connect()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._loop.run_until_complete(work)
        except (self._driver.errors.MySQLError, OSError) as error:
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> LoadError:
        if isinstance(error.__cause__, ssl.SSLCertVerificationError):
            remedy = "check the connection's host, and the authority in its extra ssl"
            return Refusal(f"The certificate of {self._where} is not trusted; {remedy}", str(error))
        code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
        is_client_error = isinstance(error, OSError) or 2000 <= code < 3000  # One such is a lost connection.
        if not code or code in _TEMPORARY_ERRORS or is_client_error:
            return Outage(f"{self._where} could not be read (error {code}); try again", str(error))
        remedy = (
            "source= or query=, and the rights" if self._is_logged_in else "the user, the password and the database"
        )
        return Refusal(f"{self._where} was refused (error {code}); check {remedy}", str(error))
