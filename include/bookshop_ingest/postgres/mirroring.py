"""The SQL that only exact copies need: a table's definition from its source's, and matching rows that have no key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psycopg import sql

from bookshop_ingest.postgres import writing
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, as_one_value, empty_table
from bookshop_ingest.postgres.writing import WriteResult


@dataclass(frozen=True)
class SourceDefinition(DdlFile):
    """What stands in for a table's file when its source's catalogue is the contract. Its name is the source's."""


def definition_of(source: str, schema: str, table: str, types: Mapping[str, str], key: Sequence[str]) -> DdlFile:
    """A table with these columns and this key, and no other constraint, as the source has seen to those."""
    parts = [f"{quote(name)} {kind}" for name, kind in types.items()]
    if key:
        parts.append(f"primary key ({', '.join(map(quote, key))})")
    name, definition = quote(schema, table), f"({', '.join(parts)})"
    # `create schema if not exists` would need the right to make one even where an administrator already has.
    is_missing = f"to_regnamespace({sql.quote(quote(schema))}) is null"
    making_schema = f"begin if {is_missing} then create schema {quote(schema)}; end if; end"
    statements = f"do {sql.quote(making_schema)}; create table if not exists {name} {definition}"
    return SourceDefinition(source, statements, name, definition)


class UnmatchedRows:
    """The stored and the staged rows that have no equal on the other side. Rows that are alike are paired off."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._list = empty_table(stage.connection, "unmatched", "part oid, place tid, staged bigint")
        stage.run(f"""
            insert into {self._list} select part, place, staged from (
                select *, row_number() over (partition by content, place is null) as number,
                       least(count(place) over alike, count(staged) over alike) as pairs
                from (
                    select {as_one_value(stage.columns, "t")}, t.tableoid, t.ctid, null from {stage.table.name} t
                    union all
                    select {as_one_value(stage.columns, "s")}, null, null, s.{ROW} from {stage.name} s
                ) as both_sides (content, part, place, staged)
                window alike as (partition by content)
            ) as numbered
            where number > pairs
        """)
        [(self.stored, self.staged)] = stage.run(f"select count(place), count(staged) from {self._list}").rows

    def delete_stored(self) -> WriteResult | None:
        if not self.stored:  # Under a publication, even a delete that finds no row needs a replica identity.
            return None
        chosen = f"(t.tableoid, t.ctid) in (select part, place from {self._list})"
        return writing.delete(self._stage, self._stage.table, chosen, keep=None)

    def insert_staged(self) -> WriteResult:
        stage = self._stage
        return writing.write(stage, stage.inserting(f"{stage.name} s where {ROW} in (select staged from {self._list})"))
