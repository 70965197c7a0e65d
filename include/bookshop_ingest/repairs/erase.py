"""Erasing a person, or the rows that have one value, from all that Bookshop keeps, for good."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import psycopg
import pyarrow as pa

from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.contract.erased import SHORT_NUMBER, Ban, Erased, has_personal_key
from bookshop_ingest.contract.salted import as_value, folded, salted
from bookshop_ingest.contract.stored_values import as_checked
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import erasures, loads, schema, tables
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.postgres import erasing
from bookshop_ingest.postgres.catalogue import read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import Warehouse, locked_transaction, translated_errors
from bookshop_ingest.repairs.held_table import HeldTable
from bookshop_ingest.repairs.sweep import Sweep, Swept

_OUT_OF_REACH = "This does not reach marts until they are rebuilt, exports, partners' files, logs or backups."
_KEEP_THE_ROWS = (
    "Whole rows go, with any sales in them. To keep the rows and blank only what is about the person, "
    "first give the feed personal= and run it once."
)


@dataclass(frozen=True)
class ErasureReport:
    """What an erasure has done or would do. No text in it has the value.

    :param still_stands: for each column in which the value remains, the number of its rows
    """

    lines: Sequence[str]
    still_stands: Mapping[str, int]

    def __str__(self) -> str:
        places = (f"  {column}: {rows:,} rows" for column, rows in self.still_stands.items())
        remedy = "Name those columns in their feeds' personal=, run each feed once, and erase again."
        rest = ["The value still stands in:", *places, remedy] if self.still_stands else []
        return "\n".join([*self.lines, _OUT_OF_REACH, *rest])


def erase(
    warehouse: Warehouse, table_name: str, column: str, value: str, *, is_dry_run: bool, task: Task | None = None
) -> ErasureReport:
    """Erase the rows of one table that have a value in a column: blank their personal fields, or else delete them."""
    with _erasing(warehouse, f"Erasing from {table_name}", is_dry_run) as connection:
        table = read_table(connection, table_name)
        if parent := erasures.parent_of(connection, table.name):
            raise Refusal(f"The rows of {table.name} load with their parents; erase those from {parent}")
        return _erase_from(connection, [table], column, value, _as_hashed(table, column, value), task or Task())


def erase_person(warehouse: Warehouse, value: str, *, is_dry_run: bool, task: Task | None = None) -> ErasureReport:
    """Erase a person from every table in which a personal field holds this value, in one transaction."""
    if SHORT_NUMBER.match(value.strip()):
        raise Refusal(
            "The value is empty or only a short number, which may as well be someone's age; "
            "name its table and its column, as in `erase customers id=42`"
        )
    with _erasing(warehouse, "Erasing a person", is_dry_run) as connection:
        loaded = [read_table(connection, name) for name in tables.existing(connection)]
        declared = [each for each in loaded if erasures.declared_for(connection, tables.identify(connection, each))]
        if not declared:
            raise Refusal(
                "No feed has said which of its columns are about a person; "
                'add them to its entry, as in "personal": ["name", "email"], and run it once'
            )
        others = [each for each in loaded if each not in declared]
        return _erase_from(connection, declared, None, value, folded(pa.array([value])), task or Task(), others)


def erase_again(held: HeldTable) -> list[str]:
    """Apply a table's bans to what a restore may have brought back. Returns the lines of a report, if it found any."""
    own = held.own
    if not (erased := erasures.of_table(own.connection, own.table, own.table_id)):
        return []
    done = _in_words(Sweep(held, erased, erasures.salt(own.connection)).carry_out())
    return ["What was erased is erased again.", *done] if done else []


def lift_ban(held: HeldTable, load_id: int, task: Task) -> str:
    """Undo an erasure, which lets its rows load again."""
    connection = held.own.connection
    if not (names := erasures.lift(connection, load_id)):
        raise Refusal(f"The erasure of load {load_id} was undone already")
    report = (
        f"Undoing the erasure of load {load_id}: its ban is lifted. Nothing of its rows was kept, so to have them "
        f"back, run the feeds of {listed(names)} with reload=True."
    )
    [undo_id] = loads.reserve_ids(connection)
    held.record(undo_id, ModeName.UNDO, f"undo of load {load_id}", [report], task)
    return report


@contextmanager
def _erasing(warehouse: Warehouse, subject: str, is_dry_run: bool) -> Iterator[Connection]:
    with warehouse.connect() as connection, translated_errors(subject):
        schema.upgrade_ledger(connection)
        try:
            with connection.transaction(force_rollback=is_dry_run):
                yield connection
        except psycopg.errors.ForeignKeyViolation as error:
            raise Refusal(f"{error.diag.table_name} refers to those rows; erase or delete its rows first") from None
        except psycopg.IntegrityError as error:
            # PostgreSQL's own message would show the row.
            raise Refusal(
                f"A blanked row would break {error.diag.constraint_name or 'a constraint'} of "
                f"{error.diag.table_name}; let the personal columns be null"
            ) from None


def _as_hashed(table: Table, name: str, value: str) -> pa.Array:
    if name not in table.columns:
        raise Refusal(f"{table.name} has no column {name}; name one of {listed(table.columns)}")
    column = table.columns[name]
    if column.is_json or column.type.element:
        raise Refusal(f"{name} holds several values; declare it in personal=, and erase with --person")
    checked = as_checked(column, [value.strip() or None])
    if checked.null_count:
        raise Refusal(f"The value is empty, or is no {column.type.sql} as {name} is; correct it")
    return as_value(column, checked)


def _erase_from(
    connection: Connection,
    chosen: Sequence[Table],
    column: str | None,
    value: str,
    hashed: pa.Array,
    task: Task,
    with_only_rejects: Sequence[Table] = (),
) -> ErasureReport:
    """Sweep some tables under their locks, record the bans, and search for what is left.

    :param with_only_rejects: tables that declare nothing, but in whose rejects the value counts too
    """
    salt, lines, erasure_id = erasures.salt(connection), [], None
    ban = Ban(salt=salt, value_hash=salted(hashed, salt)[0], column=column)
    with ExitStack() as locks:
        for name in sorted(each.name for each in (*chosen, *with_only_rejects)):
            locks.enter_context(locked_transaction(connection, name))
        for table in (*with_only_rejects, *chosen):
            table_id = tables.identify(connection, table)
            held, fields = HeldTable.of(connection, table.name, table_id), erasures.declared_for(connection, table_id)
            if table in chosen:
                held.refuse_if_changed()
            held.own.touch()
            own_ban = replace(ban, personal=fields, key=table.key)
            swept = Sweep(held, Erased.of(held.own.table, [own_ban], fields), salt).carry_out()
            # The ban needs a record even if no table holds the value.
            if not (swept.blanked or swept.deleted or (table is chosen[-1] and not erasure_id)):
                continue
            [load_id] = loads.reserve_ids(connection)
            erasure_id, report = erasure_id or load_id, _report_on(table, own_ban, swept)
            erasures.record(
                connection,
                replace(own_ban, key_hashes=swept.key_hashes, cell_hashes=swept.cell_hashes),
                table,
                table_id=table_id,
                load_id=load_id,
                erasure_id=erasure_id,
                rows_by_load=swept.deleted_by_load,
            )
            if table in chosen:
                held.take_as_it_is()
            source = f"erasure by {column}" if column else "erasure of a person"
            held.record(load_id, ModeName.ERASE, source, report, task)
            lines += report
        scope = chosen[0].name if column else "any table with personal="
        lines.append(f"It holds for all that loads into {scope} from now on. To lift it, `undo` the erasure.")
        return ErasureReport(lines, _search(connection, value.strip()))


def _report_on(table: Table, ban: Ban, swept: Swept) -> list[str]:
    lines = [f"Erasing from {table.name}" + (f", by {ban.column}:" if ban.column else ":")]
    lines += _in_words(swept) or ["  Nothing has the value."]
    if swept.blanked and ban.personal:
        lines.append(f"  The fields that are blanked: {', '.join(map(str, ban.personal))}.")
    if swept.deleted[f"rows of {table.name}"]:
        is_by_its_key = has_personal_key(table, ban.personal)
        lines.append("  Whole rows go, as their key is in personal=." if is_by_its_key else f"  {_KEEP_THE_ROWS}")
    return lines


def _in_words(swept: Swept) -> list[str]:
    def counted(counts: Counter[str]) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in reversed(counts.items()))

    return [
        f"  {verb}: {counted(counts)}."
        for verb, counts in [("Blanked", swept.blanked), ("Deleted", swept.deleted)]
        if counts
    ]


def _search(connection: Connection, value: str) -> dict[str, int]:
    """Where the value stands in the loaded tables, their histories and the ledger."""
    if SHORT_NUMBER.match(value):
        return {}
    names = [*tables.existing(connection), *tables.histories_and_ledger(connection)]
    return {
        f"{name}.{column}": rows
        for name in names
        for column, rows in erasing.search(connection, read_table(connection, name), value).items()
    }
