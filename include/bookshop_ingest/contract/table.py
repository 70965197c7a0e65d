"""A table as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

EXTRA, LOAD_ID, DELETED_AT, POSITION = "_extra", "_load_id", "_deleted_at", "_position"
# Beside its columns, a load records each field of `_extra` that it had, under a name that starts like this.
EXTRA_FIELD = f"{EXTRA}."


@dataclass(frozen=True)
class ColumnType:
    """A type beneath any domains.

    :param name: PostgreSQL's short name, or `isbn`, `enum` or `array`
    :param sql: the type with its length or precision
    :param bare_sql: the type without them
    """

    name: str
    modifier: int
    sql: str
    bare_sql: str
    labels: Sequence[str] = ()
    element: ColumnType | None = None


@dataclass(frozen=True)
class Column:
    """A column of a table.

    :param default: SQL for the default, or for the value of a generated column
    :param constant: the default as text, if it is the same for every row and a value that a source could give
    :param fills_itself: an insert may leave the column out and still get a value
    :param generated: no source may supply it
    :param is_identity: if it is generated too, a row that is put back can still keep its value
    :param loose_collation: its collation, if that takes different texts for equal, as one that ignores case does
    """

    name: str
    type: ColumnType
    not_null: bool
    default: str | None
    constant: str | None
    fills_itself: bool
    generated: bool
    is_identity: bool = False
    loose_collation: str | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_required(self) -> bool:
        return self.not_null and not self.fills_itself

    @property
    def is_json(self) -> bool:
        return self.type.name in ("json", "jsonb")

    @property
    def has_changing_default(self) -> bool:
        return self.fills_itself and self.constant is None


@dataclass(frozen=True)
class Constraint:
    """A CHECK constraint. In that of a domain, the one column is called `value`."""

    condition: str
    columns: Sequence[str]
    of_domain: bool = False


@dataclass(frozen=True)
class Table:
    """A table, as the catalogue describes it.

    :param name: qualified, and quoted where it must be
    :param fingerprint: changes whenever the table's definition does
    :param may_hide_rows: row security applies to the loader, and no policy shows it every row
    :param may_defer_checks: its database has constraints that may wait for the end of a transaction
    """

    name: str
    oid: int
    fingerprint: str
    columns: Mapping[str, Column]
    key: Sequence[str]
    checks: Sequence[Constraint]
    has_row_security: bool
    may_hide_rows: bool
    has_triggers: bool
    is_partitioned: bool
    may_defer_checks: bool

    @property
    def marks_deletions(self) -> bool:
        """Whether a row that is gone stays, with the time in `_deleted_at`."""
        return DELETED_AT in self.columns and self.columns[DELETED_AT].type.name == "timestamptz"
