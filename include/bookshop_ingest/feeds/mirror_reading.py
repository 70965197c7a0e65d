"""The first half of a mirror's run: reading one state of the source onto local disk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bookshop_ingest.common.errors import Refusal, listed, room_on_disk
from bookshop_ingest.common.mirror import Mirror, fits_postgresql, matches_any
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.mirroring import definition_of
from bookshop_ingest.sources.databases.batch_file import BatchFile
from bookshop_ingest.sources.databases.reading import SchemaState, SourceColumn


@dataclass(frozen=True)
class SourceTable:
    """A table that is to be mirrored.

    :param columns: those that are read, by their names in the warehouse
    :param places: where its rows lie on disk, once they have been read
    """

    name: str
    columns: Mapping[str, SourceColumn]
    definition: DdlFile
    notes: Sequence[str]
    places: Sequence[int] = ()
    rows: int = 0

    @property
    def is_small(self) -> bool:
        return len(self.places) == 1


@dataclass
class SourceTables:
    """The tables that a mirror takes, and for each that cannot be had, why not."""

    readable: dict[str, SourceTable] = field(default_factory=dict)
    refused: dict[str, Refusal] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.readable or name in self.refused


def choose_tables(mirror: Mirror, state: SchemaState) -> SourceTables:
    """The tables and columns to read. Nothing is read if the mirror's entry names something that is not there."""
    names = list(filter(mirror.takes, state.tables()))
    if not names:
        raise Refusal(
            f"{mirror.source} has no table to mirror; check schema=, tables= and skip=, and the connection's rights",
            f"Its tables: {listed(state.tables()) or 'none'}",
        )
    _refuse_unmatched("history", mirror.history, names, mirror)
    histories = {f"{name}_history": name for name in names if mirror.keeps_history_of(name)}
    chosen, all_columns = SourceTables(), list[str]()
    for name in names:
        try:
            columns = state.columns(name)
            all_columns += [f"{name}.{each.name}" for each in columns]
            if name in histories:
                problem = f"{mirror.source}.{name} has the name that the history of {histories[name]} needs"
                raise Refusal(f"{problem}; put it in skip=, or take the other out of history=")
            chosen.readable[name] = _planned(mirror, name, columns, state.caveats(name))
        except Refusal as refusal:
            chosen.refused[name] = refusal
    _refuse_unmatched("columns", list(mirror.columns), all_columns, mirror)
    _refuse_unmatched("personal", mirror.personal_columns, all_columns, mirror)
    return chosen


def read_tables(
    mirror: Mirror, state: SchemaState, on_disk: BatchFile, stop_if_cancelled: Callable[[], None]
) -> SourceTables:
    """Read every table that the mirror takes."""
    chosen = choose_tables(mirror, state)
    for name, table in list(chosen.readable.items()):
        places, rows = [], 0
        try:
            with room_on_disk(mirror.source):
                for batch in state.read(name, table.columns):
                    stop_if_cancelled()
                    places.append(on_disk.add(batch))
                    rows += batch.size
            chosen.readable[name] = replace(table, places=places, rows=rows)
        except Refusal as refusal:
            del chosen.readable[name]
            chosen.refused[name] = refusal
    return chosen


def _refuse_unmatched(option: str, patterns: Sequence[str], names: Sequence[str], mirror: Mirror) -> None:
    if unmatched := [each for each in patterns if not any(matches_any(name, [each]) for name in names)]:
        raise Refusal(
            f"{option}= names {listed(unmatched)}, which is not among what is mirrored of {mirror.source} and may "
            "have been renamed; correct it, or take it out"
        )


def _planned(mirror: Mirror, table: str, columns: Sequence[SourceColumn], notes: Sequence[str]) -> SourceTable:
    source = f"{mirror.source}.{table}"
    if not fits_postgresql(table):
        raise Refusal(f"The name of {source} is too long for PostgreSQL; put it in skip=, and give it its own feed")
    kept: dict[str, SourceColumn] = {}
    for column in columns:
        name = mirror.name_for(table, column.name)
        if name and (name in kept or name == LOAD_ID or not fits_postgresql(name)):
            raise Refusal(
                f"{source} cannot have a column {name} in the warehouse, as that name is taken or too long; "
                f'rename it, as in columns={{"{table}.{column.name}": "other_name"}}'
            )
        if name:
            kept[name] = column
    if not kept:
        raise Refusal(f"{source} has no column to read; put it in skip=")
    key = [name for name, column in kept.items() if column.is_in_key]
    if len(key) < sum(each.is_in_key for each in columns):
        key = []  # What is left of a key need not be unique.
    types = {name: column.sql for name, column in kept.items()}
    return SourceTable(table, kept, definition_of(source, mirror.into, table, types, key), notes)
