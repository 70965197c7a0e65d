"""The options of a load, declared once for the operators, the hooks and the command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import IO, Any, Literal, Self
from zoneinfo import ZoneInfo

from bookshop_ingest.common.errors import Refusal


@dataclass(frozen=True, kw_only=True)
class PgpKeys:
    """What the connection that `pgp_conn_id=` names holds. Keys are armoured."""

    passphrase: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    signer_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a source is read and loaded. docs/reference.md describes each field."""

    columns: Mapping[str, str | None] | None = None
    version_column: str | Literal[False] | None = None
    max_rejected: float = 0
    null_values: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    timezone: str = "UTC"
    reload: bool = False
    children: Mapping[str, str] | None = None
    deleted_path: str | None = None
    snapshot: bool | Literal["folder"] = False
    history: bool = False
    max_deleted: float = 0.25
    expect_every: timedelta | None = None
    min_rows: float = 0

    # Files only.
    replace_by: str | Sequence[str] | None = None
    order_by: str | None = None
    allow_empty: bool = False
    encoding: str | None = None
    sheet: str | None = None
    member: str | None = None
    on_change: str | None = None
    on_repeat: str | None = None
    header: Sequence[str] | None = None
    ignore_rows: Sequence[str] = ()
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    quoting: bool | None = None
    short_rows: bool = False
    widths: Mapping[str, int] | None = None
    control_row: Sequence[str] | None = None
    totals: bool | None = None
    pgp_keys: PgpKeys | None = None
    reader: Callable[[IO[bytes]], Iterable[Mapping[str, Any]]] | None = None
    batch_rows: int = 5_000

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise Refusal(f"{name}= must be {' or '.join(map(repr, choices))}")
        for name in ("max_rejected", "max_deleted", "min_rows"):
            limit = getattr(self, name)
            if not isinstance(limit, int | float) or not limit >= 0:
                raise Refusal(f"{name}= must be a number, 0 or more")
        if not isinstance(self.batch_rows, int) or self.batch_rows < 1:
            raise Refusal("batch_rows= must be a whole number, 1 or more")
        if not isinstance(self.columns, Mapping | None):
            raise Refusal('columns= must map names to columns, as in {"Qty": "quantity"}')
        if self.expect_every is not None and not (
            isinstance(self.expect_every, timedelta) and self.expect_every > timedelta()
        ):
            raise Refusal("expect_every= must be a timedelta above 0, as in timedelta(days=8)")
        children = self.children or {}
        if not isinstance(children, Mapping) or not all(
            isinstance(each, str) for each in (*children, *children.values())
        ):
            raise Refusal('children= must map lists to tables, as in {"lines": "load_order_lines.sql"}')
        if not isinstance(self.deleted_path, str | None):
            raise Refusal('deleted_path= must be a JMESPath, as in "deleted"')
        for name in ("sheet", "member"):
            if not isinstance(getattr(self, name), str | None):
                raise Refusal(f"{name}= must be a name, or a pattern for several")
        for name, example in (
            ("null_values", "n/a"),
            ("header", "sku"),
            ("ignore_rows", "*END OF FILE*"),
            ("control_row", "{rows}"),
        ):
            texts = getattr(self, name) or ()
            if isinstance(texts, str) or not isinstance(texts, Iterable) or not all(isinstance(t, str) for t in texts):
                raise Refusal(f'{name}= must be a list of texts, as in ["{example}"]')
        if not isinstance(self.replace_by, Sequence | None) or not all(isinstance(name, str) for name in self.period):
            raise Refusal('replace_by= must name a column or several, as in "day" or ["day", "store"]')
        if self.period and self.snapshot:
            raise Refusal("A file replaces either its periods or the whole table; leave out replace_by= or snapshot=")
        if not (self.reader is None or callable(self.reader)):
            raise Refusal("reader= must be a function that takes a binary file and yields dicts")
        self._check_dialect()
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise Refusal(f"timezone={self.timezone!r} is unknown; use a name like Europe/Berlin") from None
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise Refusal(f"encoding={self.encoding!r} is unknown; use a name like cp1250") from None

    def _check_dialect(self) -> None:
        marks = {name: mark for name in ("separator", "quote", "escape") if (mark := getattr(self, name)) is not None}
        for name, mark in marks.items():
            is_too_long = isinstance(mark, str) and name != "separator" and len(mark) > 1
            if not isinstance(mark, str) or not mark or is_too_long or {"\r", "\n"} & set(mark):
                raise Refusal(
                    f"{name}= must be {'some text' if name == 'separator' else 'one character'}, and no line end"
                )
        if self.separator and {self.quote or '"', self.escape} & set(self.separator):
            raise Refusal("separator= holds the quote or the escape; pass another quote= or escape=")
        if self.quote and self.quoting is False:
            raise Refusal("quoting=False says that there are no quotes; leave out that or quote=")
        if self.widths is not None:
            sizes = list(self.widths.values()) if isinstance(self.widths, Mapping) else []
            if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
                raise Refusal('widths= must give each column its characters, as in {"isbn": 13, "qty": 4}')
            if marks or self.header or self.reader:
                raise Refusal(
                    "widths= says all about a line; leave out separator=, quote=, escape=, header= and reader="
                )

    @classmethod
    def of(cls, holder: Any) -> Self:
        """The options among an operator's attributes or a command's arguments."""
        given = {each.name: getattr(holder, each.name, None) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def period(self) -> list[str]:
        """The columns that `replace_by` names."""
        return [self.replace_by] if isinstance(self.replace_by, str) else list(self.replace_by or ())

    @property
    def selector(self) -> str:
        """Which parts of a file are read, as one text. It is empty for whichever part fits."""
        chosen = {"member": self.member, "sheet": self.sheet}
        return " ".join(f"{name}={pattern!r}" for name, pattern in chosen.items() if pattern is not None)

    @property
    def for_values(self) -> str:
        """The options that decide whether a row is rejected, as one text."""
        mappings = [sorted((each or {}).items()) for each in (self.columns, self.children)]
        rest = [self.version_column, self.decimal, self.date_order, self.timezone, self.deleted_path]
        return repr([*mappings, list(self.null_values), *rest, *self.period])

    def of_child(self, path: str) -> Self:
        """The options for the records in one of the lists. `columns=` gives their names after the list's path."""
        names = (self.columns or {}).items()
        own = {name.removeprefix(f"{path}."): column for name, column in names if name.startswith(f"{path}.")}
        return replace(self, columns=own, children=None, deleted_path=None, version_column=False, replace_by=None)

    def deletions_allowed(self, rows: int) -> float:
        return round(self.max_deleted * rows, 6) if self.max_deleted <= 1 else self.max_deleted

    def rejects_allowed(self, read: int) -> float:
        # Rounded, because 0.29 * 100 is a hair under 29.
        return round(self.max_rejected * read, 6) if self.max_rejected < 1 else self.max_rejected


_CHOICES = {
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "order_by": ("date", "arrival"),
    "allow_empty": (True, False),
    "on_change": ("append", "replace"),
    "on_repeat": ("skip", "load"),
    "quoting": (True, False),
    "short_rows": (True, False),
    "history": (True, False),
    "totals": (True, False),
    "snapshot": (True, False, "folder"),
}
