"""A connection that saves round trips, which cost a small file more than loading its rows does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from bookshop_ingest.common.limits import MIB

Row = tuple[Any, ...]


@dataclass(eq=False)
class Queued:
    """One statement. Asking for its result sends it, and all that were queued with it."""

    connection: Connection
    statement: str
    result: tuple[list[Row], int] | None = None
    names: Sequence[str] = ()

    @property
    def rows(self) -> list[Row]:
        return self._awaited()[0]

    @property
    def records(self) -> list[dict[str, Any]]:
        """The rows, each by the names of its columns."""
        return [dict(zip(self.names, row, strict=True)) for row in self.rows]

    @property
    def count(self) -> int:
        """How many rows it wrote or returned."""
        return self._awaited()[1]

    def _awaited(self) -> tuple[list[Row], int]:
        if self.result is None:
            self.connection.flush()
        assert self.result is not None, "The statement was rolled back before it was sent"
        return self.result


class Connection(psycopg.Connection[Row]):
    """A connection on which statements can be queued, to go out together. All run in the order in which they came."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._queue: list[Queued] = []
        # For each temporary table that is sure to exist, whether it is sure to be empty.
        self.temporary_tables: dict[str, bool] = {}
        self._sender = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None

    @property
    def is_in_transaction(self) -> bool:
        """Whether a transaction is open, and has not failed."""
        self._await_sent()
        return self.info.transaction_status == TransactionStatus.INTRANS

    def queue(self, statement: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> Queued:
        """Run one statement along with the next one whose result is needed. Parameters go into it as literals."""
        if parameters is not None:
            statement = psycopg.ClientCursor(self).mogrify(statement.encode(), parameters)
        self._queue.append(queued := Queued(self, statement))
        if len(statement) > MIB:
            self.flush()
        return queued

    def send_meanwhile(self) -> None:
        """Have the queued statements run while this thread does other work. The next statement raises their error."""
        self._await_sent()
        waiting, self._queue = self._queue, []
        self._under_way = self._sender.submit(self._send, waiting)

    def flush(self) -> None:
        self._await_sent()
        waiting, self._queue = self._queue, []
        self._send(waiting)

    def _await_sent(self) -> None:
        under_way, self._under_way = self._under_way, None
        if under_way:
            under_way.result()

    def _send(self, waiting: list[Queued]) -> None:
        if waiting:
            cursor = super().cursor().execute(";\n".join(each.statement for each in waiting).encode())
            for queued, result in zip(waiting, cursor.results(), strict=True):
                columns = result.description
                queued.names = [column.name for column in columns or ()]
                queued.result = result.fetchall() if columns is not None else [], result.rowcount

    @contextmanager
    def by_index(self) -> Iterator[None]:
        """Make the statements queued within this use indexes, whatever PostgreSQL believes of a table's size."""
        self.queue("set local enable_seqscan = off")
        yield
        self.queue("set local enable_seqscan to default")

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        self.flush()
        return super().cursor(*arguments, **options)

    @contextmanager
    def transaction(self, savepoint_name: str | None = None, force_rollback: bool = False) -> Iterator[Any]:
        self.flush()
        with super().transaction(savepoint_name, force_rollback) as transaction:
            try:
                yield transaction
                self.flush()
            finally:
                self._queue, self.temporary_tables = [], {}
                with suppress(psycopg.Error):  # Another error is already rolling the transaction back.
                    self._await_sent()

    @contextmanager
    def savepoint(self, name: str) -> Iterator[Callable[[], None]]:
        """A subtransaction that costs no round trip of its own. It gives a function that rolls back to its start.

        :param name: unique in the transaction, so that a failure of what was queued earlier cannot pass for its own
        """
        start = self.queue(f"savepoint {name}")

        def roll_back() -> None:
            self.temporary_tables = {}
            if start in self._queue:
                del self._queue[self._queue.index(start) + 1 :]
            else:
                self._queue = []
                self.execute(f"rollback to savepoint {name}".encode())

        try:
            yield roll_back
        except Exception:
            self._await_sent()
            if self.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                roll_back()
                self.queue(f"release savepoint {name}")
            raise
        self.queue(f"release savepoint {name}")
