"""What undo, accept and erase share: the table's lock, its children, and a row in the ledger."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.ledger import decisions, loads, restore_check, schema
from bookshop_ingest.ledger.decisions import NamedLoad
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import LoadContext, ModeName, Origin, Outcome, PastLoad
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.postgres import scans
from bookshop_ingest.postgres.catalogue import hold_definition, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.tables import table_check


@contextmanager
def about_load(
    warehouse: Warehouse, load_id: int, subject: str, *, is_dry_run: bool, by: str | None
) -> Iterator[tuple[Connection, NamedLoad]]:
    """A transaction for a person's decision about a load, under the lock of its table."""
    with warehouse.connect() as connection, translated_errors(subject):
        schema.upgrade_ledger(connection)
        if not (found := decisions.named_load(connection, load_id)):
            raise Refusal(f"There is no load {load_id}; `status` and the Bookshop page show the ids")
        with connection.transaction(force_rollback=is_dry_run), locked_transaction(connection, found.table_name):
            yield connection, decisions.named_load(connection, load_id) or found
            decisions.sign(connection, load_id, by)
            restore_check.touch(connection, found.table_id)


@dataclass
class HeldTable:
    """A table and its children, held against changes while a person undoes, accepts or erases."""

    own: RestoreCheck
    children: Sequence[ChildTable]
    child_checks: Sequence[RestoreCheck]

    @classmethod
    def of(cls, connection: Connection, table_name: str, table_id: int) -> HeldTable:
        table = read_table(connection, table_name)
        hold_definition(connection, table)
        table_check.refuse_if_uncheckable(table)
        children = table_check.recorded_children(connection, table, loads.past(connection, table_id))
        child_checks = [table_check.restore_check_of(connection, child.table) for child in children]
        return cls(RestoreCheck(connection, table, table_id), children, child_checks)

    def past(self) -> list[PastLoad]:
        return loads.past(self.own.connection, self.own.table_id)

    def refuse_if_changed(self) -> None:
        try:
            table_check.check(self.own, self.child_checks, self.own.state())
        except Doubt as doubt:
            raise Refusal(f"{doubt.headline}; run its feed, and answer that refusal first") from None

    def take_as_it_is(self) -> None:
        """Record the tables' present state as the right one, so that the next run's check passes."""
        standing = {each.load_id for each in self.past() if not each.voided}
        for each in (self.own, *self.child_checks):
            each.take_afresh(scans.scan_table(each.connection, each.table).load_ids - standing)

    def record(self, load_id: int, mode: ModeName, source: str, report: Sequence[str], task: Task) -> None:
        """Give an undo or an erasure its row among the loads. It is voided from the start, as it loaded nothing."""
        receipt = Receipt(table=self.own.table.name, source=source, load_ids=(load_id,), notes=tuple(report))
        context = LoadContext(table_id=self.own.table_id, started_at=datetime.now(UTC), task=task)
        loads.record(
            self.own.connection, receipt, context, Origin(), Outcome(outcome="success", mode=mode, voided=True)
        )
