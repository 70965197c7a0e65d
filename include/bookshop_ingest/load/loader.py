"""One load: rows, rejects, watermark and ledger entry, in one transaction."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import psycopg

from bookshop_ingest.batches import ApiOrigin, FileOrigin, ReadContext, Source
from bookshop_ingest.contract.mapping import Mapper
from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.contract.table import Table
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.errors import LoadError, Outage, Refusal
from bookshop_ingest.load.file_rules import Ruling, rule_on
from bookshop_ingest.load.writing import Writer
from bookshop_ingest.options import Options
from bookshop_ingest.pipeline import sparing_collections
from bookshop_ingest.postgres.catalogue import is_empty
from bookshop_ingest.postgres.database import Connection, Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.ledger import loads as ledger
from bookshop_ingest.postgres.ledger import rejects
from bookshop_ingest.postgres.ledger.loads import Task
from bookshop_ingest.receipt import COUNTS, Receipt

log = logging.getLogger(__name__)


@dataclass
class Load:
    """A load from its start, which comes before its source is fetched, to its ledger entry."""

    warehouse: Warehouse
    table: Table
    source_name: str
    options: Options
    task: Task
    dry_run: bool = False
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        self.mapper = Mapper(self.table, self.options)
        self.context = ReadContext(self.mapper.names, self.mapper.type_for)
        self._clock = time.monotonic()
        self._rejects = Rejects()
        self._checking: RowChecker | None = None

    @contextmanager
    def failures_recorded(self) -> Iterator[None]:
        with self._rejects, sparing_collections():
            try:
                with translated_errors(self.table.name):
                    yield
            except LoadError as error:
                self._record_failure(error)
                raise

    def run(self, source: Source) -> Receipt:
        with self.warehouse.connect() as connection, locked_transaction(connection, self.table.name):
            was_empty = is_empty(connection, self.table)
            if was_empty:
                ledger.void(connection, self.table.name)
            origin = source.origin
            if isinstance(origin, FileOrigin) and self._is_loaded(connection, origin):
                return Receipt(table=self.table.name, source=source.name, notes=("Already loaded",))

            load_id = ledger.next_load_id(connection)
            ruling, counts = self._write(connection, source, load_id, was_empty)
            entry: dict[str, Any] = {"outcome": "skipped" if ruling.skip else "success"}
            if isinstance(origin, FileOrigin):
                entry |= {"etag": origin.etag, "modified_at": origin.modified, "digest": ruling.digest}
                if ruling.replaces:
                    ledger.forget_content(connection, ruling.replaces)
            else:
                entry |= {"watermark": self._watermark(connection, origin), "etag": origin.server}

            receipt = self._receipt(load_id, counts, entry.get("watermark"))
            if not receipt.balances:
                raise Outage(
                    f"{source.name}: the rows that {self.table.name} took do not add up to those read; "
                    "look for a trigger that drops rows, or another writer",
                    str(receipt),
                )
            self._record(connection, receipt, entry)
            rejects.prune(connection)
            self.warehouse.stop_if_cancelled()
        return receipt

    def _is_loaded(self, connection: Connection, origin: FileOrigin) -> bool:
        """Asked again under the lock, as another task may have just loaded this file."""
        etags = ledger.loaded_etags(connection, self.table.name, [self.source_name])
        return etags.get(self.source_name) == origin.etag and not self.options.reload

    def _write(
        self, connection: Connection, source: Source, load_id: int, was_empty: bool
    ) -> tuple[Ruling, dict[str, int]]:
        checks = Converters(source, self.options, self.context)
        ruling, may_copy_directly = None, True
        while True:
            batches = source.read(self.context)
            first = next(batches, None)
            if first is None:
                return Ruling(), {}
            plan = self.mapper.plan(first, source)
            checks.separator = first.separator
            if ruling is None:
                ruling = Ruling()
                if isinstance(source.origin, FileOrigin):
                    ruling = rule_on(
                        connection, self.table, source.name, source.origin, self.options, appends=not plan.key
                    )
            if ruling.skip:
                self.context.note(ruling.skip)
                return ruling, {}

            self._rejects.clear()
            self._checking = RowChecker(plan, self.mapper, checks, self._rejects)
            writer = Writer(self.warehouse, connection, self._checking, ruling, load_id, self.dry_run)
            directly = may_copy_directly and (was_empty or not plan.key) and writer.can_copy_directly
            try:
                with connection.transaction():
                    (writer.copy_directly if directly else writer.copy_and_merge)(chain([first], batches))
            except Reread:
                continue
            except psycopg.IntegrityError:
                if not directly:
                    raise
                may_copy_directly = False  # The stage can tell which rows are at fault.
                continue
            self.mapper.add_notes(self.context)
            return ruling, dict(writer.counts)

    def _watermark(self, connection: Connection, origin: ApiOrigin) -> datetime | None:
        if origin.started is None:
            return None
        standing = ledger.watermark(connection, self.table.name, self.source_name, origin.server)
        if origin.resumed_at and (standing is None or standing < origin.resumed_at):
            return None  # The table was emptied during the read, so the next load must take everything.
        highest = self._checking.highest_version if self._checking else None
        return max(filter(None, [standing, highest and min(highest, origin.started)]), default=None)

    def _receipt(self, load_id: int, counts: dict[str, Any], watermark: datetime | None = None) -> Receipt:
        return Receipt(
            table=self.table.name,
            source=self.source_name,
            load_ids=(load_id,),
            read=self._checking.read if self._checking else 0,
            rejected=self._rejects.count,
            encoding=self.context.encoding,
            watermark=watermark.astimezone(UTC).isoformat() if watermark else None,
            notes=tuple(self.context.notes),
            seconds=round(time.monotonic() - self._clock, 3),
            **counts,
        )

    def _record(self, connection: Connection, receipt: Receipt, entry: dict[str, Any]) -> None:
        [load_id] = receipt.load_ids
        rejects.store(connection, load_id, self._rejects)
        entry = entry | {name: getattr(receipt, name) for name in (*COUNTS, "source", "encoding")}
        entry |= {
            "load_id": load_id,
            "table_name": receipt.table,
            "started_at": self.started_at,
            "notes": list(receipt.notes),
            "reject_causes": self._rejects.summary(),
            "has_rejects": bool(receipt.rejected),
        }
        ledger.record(connection, self.task, entry)

    def _record_failure(self, error: LoadError) -> None:
        outcome = "refused" if isinstance(error, Refusal) else "failed"
        try:
            with self.warehouse.connect() as connection, connection.transaction():
                receipt = self._receipt(ledger.next_load_id(connection), {})
                self._record(connection, receipt, {"outcome": outcome, "error": str(error).replace("\0", "")})
        except (psycopg.Error, Outage):
            log.warning("The ledger could not be told of this failure")
        else:
            error.load_id = receipt.load_ids[0]
