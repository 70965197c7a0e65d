"""Foreign keys for the temporary copies on which a dry run tries an edited table.

A temporary table may refer only to others of its kind. So where one end of a key is a table that was not copied, a
temporary table with just that table's key columns stands in for it. This also takes no lock that anyone would wait for.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import uuid4

from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote

_NAMES = r'(?:"[^"]*"|[^"()])+'
# This is how `pg_get_constraintdef` writes a foreign key.
_DEFINITION = re.compile(
    rf"FOREIGN KEY \((?P<columns>{_NAMES})\) REFERENCES (?P<parent>{_NAMES})\((?P<keys>{_NAMES})\)(?P<rules>.*)"
)


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key of a real table.

    :param table: the table that has it, named as `Table.name` is
    :param name: None if it is yet to be added
    """

    table: str
    definition: str
    name: str | None = None


def is_foreign_key(definition: str) -> bool:
    return definition.startswith("FOREIGN KEY")


def at_either_end(connection: Connection, tables: list[str]) -> list[ForeignKey]:
    """The foreign keys that these tables have, and those that refer to them, if the loader may read both ends."""
    query = """
        select format('%%I.%%I', nspname, relname),
               regexp_replace(pg_get_constraintdef(pg_constraint.oid), ' NOT VALID$', ''), conname
        from pg_constraint join pg_class on pg_class.oid = conrelid join pg_namespace on pg_namespace.oid = relnamespace
        where contype = 'f' and conparentid = 0 and array[conrelid, confrelid] && %s::text[]::regclass[]::oid[]
          and has_table_privilege(conrelid, 'select') and has_table_privilege(confrelid, 'select')
    """
    return [ForeignKey(*row) for row in connection.execute(query, [tables])]


def add_to_copies(connection: Connection, key: ForeignKey, copies: Mapping[str, str]) -> None:
    """Have a key hold among temporary tables. Only a new key is tested against the stored rows, as in the real table.

    :param copies: the name of each table's copy, by the table's name
    """
    parts = _DEFINITION.fullmatch(key.definition)
    assert parts, key.definition
    [(parent,)] = connection.execute(
        """
        select format('%%I.%%I', nspname, relname) from pg_class join pg_namespace on pg_namespace.oid = relnamespace
        where pg_class.oid = %s::text::regclass
        """,
        [parts["parent"]],
    )
    child_copy = copies.get(key.table) or _stand_in(connection, key.table, parts["columns"])
    parent_copy = copies.get(parent) or _stand_in(connection, parent, parts["keys"])
    clause = f"foreign key ({parts['columns']}) references {parent_copy} ({parts['keys']}){parts['rules']}"
    if key.name:
        clause = f"constraint {quote(key.name)} {clause} not valid"
    connection.execute(f"alter table {child_copy} add {clause}".encode())


def _stand_in(connection: Connection, table: str, columns: str) -> str:
    """Make a temporary table with the distinct values of these columns, and return its name."""
    name = f"pg_temp.{quote(f'{uuid4().hex[:6]}, copy of {table}')}"
    connection.execute(f"create temporary table {name} as select distinct {columns} from {table}".encode())
    connection.execute(f"alter table {name} add unique ({columns})".encode())
    return name
