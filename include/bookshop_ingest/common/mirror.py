"""What a mirror is asked to copy. Each parse of a DAG imports this, so it imports little."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any, Self

from bookshop_ingest.common.errors import Refusal

# The ledger has this as the selector of a mirror's feeds, and as the etag of its loads.
MIRROR = "mirror"
_LONGEST_NAME = 63


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """The tables of a source's schema that are to be copied into a schema of the warehouse.

    Names are spelt as the source's catalogue has them. Any but `schema` and `into` may be a shell pattern.

    :param columns: by `table.column`, None for a column that is never read, or else its name in the warehouse
    :param personal: each `table.column` that is about a person, or a path within it, as in `orders.customer.email`
    """

    conn_id: str
    schema: str
    into: str
    tables: Sequence[str] = ("*",)
    skip: Sequence[str] = ()
    columns: Mapping[str, str | None] = field(default_factory=dict)
    history: Sequence[str] = ()
    personal: Sequence[str] = ()

    @classmethod
    def given_in(cls, arguments: Mapping[str, Any]) -> Self:
        """The mirror among other arguments, such as those of an entry. None stands for the default."""
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if arguments.get(each.name) is not None})

    def __post_init__(self) -> None:
        for name in ("conn_id", "schema", "into"):
            if not (getattr(self, name) and isinstance(getattr(self, name), str)):
                raise Refusal(f"{name}= must be a name")
        if self.into == "bookshop_meta" or not fits_postgresql(self.into):
            raise Refusal(f"into= must be a schema of your own, with a name of up to {_LONGEST_NAME} bytes")
        for name in ("tables", "skip", "history"):
            patterns = getattr(self, name)
            if not isinstance(patterns, list | tuple) or not all(isinstance(each, str) for each in patterns):
                raise Refusal(f'{name}= must be a list of tables\' names or patterns, as in ["audit_*"]')
        if not isinstance(self.personal, list | tuple) or not all(
            isinstance(name, str) and "." in name for name in self.personal
        ):
            raise Refusal('personal= must be a list that names each column with its table, as in ["*.email"]')
        if not self.tables:
            raise Refusal("tables= is empty; leave it out to mirror every table")
        if not isinstance(self.columns, Mapping) or not all(
            isinstance(name, str) and "." in name and (target is None or (target and isinstance(target, str)))
            for name, target in self.columns.items()
        ):
            raise Refusal('columns= must name each column with its table, as in {"staff.ni_number": None}')

    @property
    def source(self) -> str:
        """What the ledger calls the schema. A table's name follows it after a dot."""
        return f"{self.conn_id}:{self.schema}"

    @property
    def named_tables(self) -> list[str]:
        """The tables that are known without asking the source, as they are chosen by name and not by a pattern."""
        return [name for name in self.tables if self.takes(name) and not set(name) & set("*?[")]

    def takes(self, table: str) -> bool:
        return matches_any(table, self.tables) and not matches_any(table, self.skip)

    def keeps_history_of(self, table: str) -> bool:
        return matches_any(table, self.history)

    def name_for(self, table: str, column: str) -> str | None:
        """A column's name in the warehouse, or None if it is withheld."""
        given = [name for pattern, name in self.columns.items() if matches_any(f"{table}.{column}", [pattern])]
        if None in given:
            return None
        return given[0] if given else column

    @property
    def personal_columns(self) -> list[str]:
        """The `table.column` with which each name in `personal=` starts."""
        return [".".join(name.split(".")[:2]) for name in self.personal]

    def personal_in(self, table: str, column: str) -> list[str]:
        """What `personal=` names in one of the source's columns, as a feed would name it in the warehouse."""
        name = self.name_for(table, column)
        return [
            name + given.removeprefix(pattern)
            for given, pattern in zip(self.personal, self.personal_columns, strict=True)
            if name and matches_any(f"{table}.{column}", [pattern])
        ]


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(name == each or fnmatchcase(name, each) for each in patterns)


def fits_postgresql(name: str) -> bool:
    """Whether PostgreSQL keeps a name whole. It cuts a longer one short without a word."""
    return len(name.encode()) <= _LONGEST_NAME
