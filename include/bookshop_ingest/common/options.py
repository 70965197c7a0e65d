"""The options of a load, declared once for the operators, the hooks and the command.

To add one, add a field to `Options` and a line to docs/reference.md. `Option` says what a declaration may hold.
"""

# The annotations here are read at run time, so this module does not import `annotations` from `__future__`.

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import IO, Any, Literal, Self
from zoneinfo import ZoneInfo

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.option_types import Option, Scope, option


@dataclass(frozen=True, kw_only=True)
class PgpKeys:
    """What the connection that `pgp_conn_id=` names holds. Keys are armoured."""

    passphrase: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    signer_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a source is read and loaded."""

    columns: Mapping[str, str | None] | None = option(
        None,
        'maps the source\'s names to columns, as in `{"Qty": "quantity"}`. A name mapped to nothing is dropped.',
        must='map names to columns, as in {"Qty": "quantity"}',
        repeated_flag="--column",
        metavar="NAME=COLUMN",
    )
    version_column: str | Literal[False] | None = option(
        None,
        "the column whose highest value wins when a key comes again. By default it is `updated_at`, if the table has "
        "that. In Python, False means that the later load always wins.",
        is_checked=False,
    )
    max_rejected: float = option(
        0,
        "how many rows may be rejected before the whole delivery is refused: a count, or a share below 1. By default, "
        "none may.",
        metavar="N",
    )
    null_values: Sequence[str] = option(
        (),
        'texts that stand for no value, such as "n/a", in any column and any letter case',
        describe=True,
        must='be a list of texts, as in ["n/a"]',
        repeated_flag="--null-value",
        metavar="TEXT",
    )
    decimal: Literal[".", ","] | None = option(
        None, 'the decimal mark, "." or ",", for when the values leave it in doubt', describe=True, metavar=". or ,"
    )
    implied_decimals: Mapping[str, int] | None = option(
        None,
        'for columns whose numbers have no decimal mark, how many of their digits are decimals, as in `{"amount": 2}`',
        describe=True,
        must='give columns their decimals, as in {"amount": 2}',
        metavar="NAME=2,NAME=2",
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = option(
        None, '"dmy", "mdy" or "ymd", for when the values leave it in doubt', describe=True
    )
    timezone: str = option("UTC", "the zone of times that state none")
    reload: bool = option(False, "read the whole endpoint, or load files that are loaded already", is_checked=False)
    children: Mapping[str, str] | None = option(
        None,
        'maps each list in the records to a child table, as in `{"lines": "load_order_lines.sql"}`',
        must='map lists to tables, as in {"lines": "load_order_lines.sql"}',
    )
    deleted_path: str | None = option(
        None,
        "a JMESPath that is true for a record that stands for a deletion",
        must='be a JMESPath, as in "deleted"',
    )
    snapshot: bool | Literal["folder"] | None = option(
        None,
        'delete the rows that the newest file, or an API\'s full read, lacks. In Python, "folder" takes the files of '
        "the newest folder as one snapshot.",
    )
    delete_others: bool | None = option(
        None,
        "whether a snapshot deletes rows that another feed has filled. By default, one that would is refused.",
    )
    history: bool = option(
        False, "keep each state of each row in `<table>_history`, with `_valid_from` and `_valid_to`"
    )
    personal: Sequence[str] | None = option(
        None,
        "the columns that are about a person, also of children, or paths within JSON columns. `erase` blanks them.",
        must='be a list of columns, as in ["ship_name", "lines.gift_to", "customer.email"]',
        metavar="COLUMN,COLUMN",
    )
    max_deleted: float = option(
        0.25,
        "the share of its rows that a table may lose to a snapshot, or a period or a file to its correction. Above 1, "
        "it is their count.",
        metavar="SHARE",
    )
    expect_every: timedelta | None = option(None, "fail the task if nothing has come for this long")
    min_rows: float = option(
        0, "refuse a file or a full read with fewer rows: a count or, below 1, a share of the usual size", metavar="N"
    )
    watch_values: bool = option(
        True,
        "refuse a file or an API's read in which a column of amounts has grown or shrunk about a hundredfold or a "
        "thousandfold, or that would empty a column which has always been filled",
    )

    replace_by: str | Sequence[str] | None = option(
        None,
        "a column, or several, if each file has all the rows for its values in them, as for a day. Those rows then "
        "replace the stored ones, however the file is resent, renamed or corrected.",
        scope=Scope.FILES,
        must='name a column or several, as in "day" or ["day", "store"]',
        metavar="COLUMN,COLUMN",
    )
    whole_range: bool | None = option(
        None,
        "with `replace_by`, True empties the stored days that lie between a file's first and last and that it lacks, "
        "and False leaves them. By default, such a file is refused.",
        scope=Scope.FILES,
    )
    one_sender: bool = option(
        False,
        "with `replace_by`, each period has only one sender, so any file may replace it however few rows it shares",
        scope=Scope.FILES,
    )
    order_by: Literal["date", "name", "arrival", "valid_from"] | None = option(
        None,
        'what makes a file the newer. By default, its date and then its upload. "name" goes by its date and then the '
        'numbers in its name, "arrival" by its upload alone, and "valid_from" has it wait until its date.',
        scope=Scope.FILES,
    )
    allow_empty: bool = option(
        False,
        "a file of zero bytes means that there was nothing to report. By default, it is refused.",
        scope=Scope.FILES,
    )
    encoding: str | None = option(
        None, 'the code page, such as "cp1252", of the files that are not Unicode', scope=Scope.FILES, describe=True
    )
    sheet: str | None = option(
        None,
        "a name or a pattern for a workbook's sheets. By default, the one sheet that fits the table loads.",
        scope=Scope.FILES,
        describe=True,
        must="be a name, or a pattern for several",
    )
    member: str | None = option(
        None,
        "a name or a pattern for a zip's files. By default, the one file that fits the table loads.",
        scope=Scope.FILES,
        describe=True,
        must="be a name, or a pattern for several",
    )
    on_change: Literal["append", "replace"] | None = option(
        None,
        'what new content under a loaded name is, in a table with no key: "replace" for a correction, or "append" for '
        "more rows. By default, such a file is refused.",
        scope=Scope.FILES,
    )
    on_repeat: Literal["skip", "load"] | None = option(
        None,
        'whether to "skip" or "load" known content under a new name. By default, such a file is refused unless '
        "Bookshop can tell which is right.",
        scope=Scope.FILES,
    )
    header: Sequence[str] | None = option(
        None,
        "the names of the columns, for files that have no header",
        scope=Scope.FILES,
        describe=True,
        must='be a list of texts, as in ["sku"]',
        metavar="NAME,NAME",
    )
    ignore_rows: Sequence[str] = option(
        (),
        "shell patterns for the first filled cell of rows that are not data, such as a footer",
        scope=Scope.FILES,
        describe=True,
        must='be a list of texts, as in ["*END OF FILE*"]',
        repeated_flag="--ignore-row",
        metavar="PATTERN",
    )
    separator: str | None = option(
        None,
        "the text between cells, of any length. By default, a comma, a semicolon, a tab or a pipe.",
        scope=Scope.FILES,
        describe=True,
        must="be some text, and no line end",
    )
    quote: str | None = option(
        None,
        "the character that quotes a cell, if it is not the double quote",
        scope=Scope.FILES,
        describe=True,
        must="be one character, and no line end",
    )
    escape: str | None = option(
        None,
        "the character that makes the next quote, separator or line end plain text, such as a backslash",
        scope=Scope.FILES,
        describe=True,
        must="be one character, and no line end",
    )
    quoting: bool | None = option(
        None,
        "False if quotes are plain text. True if a quoted cell may hold lines that look like rows.",
        scope=Scope.FILES,
        describe=True,
    )
    short_rows: bool = option(False, "rows may leave out their empty last cells", scope=Scope.FILES, describe=True)
    widths: Mapping[str, int] | None = option(
        None,
        'for columns of fixed widths, their names and their characters, as in `{"isbn": 13, "qty": 4}`',
        scope=Scope.FILES,
        describe=True,
        must='give each column its characters, as in {"isbn": 13, "qty": 4}',
        metavar="NAME=13,NAME=4",
    )
    control_row: Sequence[str] | None = option(
        None,
        'the cells of a first or last row that must be there and agree, as in `["TRL", "{rows}", "{amount}"]`. '
        "`{rows}` is the count of the rows, `{amount}` the sum of that column, and `*` any cell.",
        scope=Scope.FILES,
        describe=True,
        must='be a list of texts, as in ["{rows}"]',
        metavar="TRL,{rows}",
    )
    totals: bool | None = option(
        None,
        "True passes over rows that are sums of others, and False loads them. By default, they refuse the file, "
        'unless they are labelled "Total".',
        scope=Scope.FILES,
        describe=True,
    )
    reader: Callable[[IO[bytes]], Iterable[Mapping[str, Any]]] | None = option(
        None,
        "a function that takes a binary file and yields dicts, for a format that Bookshop does not read",
        scope=Scope.FILES,
        describe=True,
        must="be a function that takes a binary file and yields dicts",
    )
    batch_rows: int = option(
        5_000, "how many rows are read at a time", scope=Scope.HOOKS, must="be a whole number, 1 or more"
    )

    # Nobody passes this as an option. It is read from the connection that `pgp_conn_id=` names.
    pgp_keys: PgpKeys | None = None

    @staticmethod
    def declared(*scopes: Scope) -> list[Option]:
        """The declarations of the options in these scopes."""
        return [each for each in _DECLARED.values() if each.scope in scopes]

    @classmethod
    def of(cls, holder: Any, taken: Iterable[Option]) -> Self:
        """The options among an operator's attributes or a command's arguments.

        :param taken: the options that the holder takes. To lack one of them is a bug, and raises `AttributeError`.
        """
        return cls.given_in({each.name: getattr(holder, each.name) for each in taken})

    @classmethod
    def given_in(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among other arguments, such as those of a feed's entry. None stands for the default."""
        return cls(**{name: value for name, value in arguments.items() if name in _DECLARED and value is not None})

    def __post_init__(self) -> None:
        for name, declared in _DECLARED.items():
            declared.check(getattr(self, name))
        if self.batch_rows < 1:
            raise _DECLARED["batch_rows"].refusal()
        if self.period and self.snapshot:
            raise Refusal("A file replaces either its periods or the whole table; leave out replace_by= or snapshot=")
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
            is_too_long = name != "separator" and len(mark) > 1
            if not mark or is_too_long or {"\r", "\n"} & set(mark):
                raise _DECLARED[name].refusal()
        if self.separator and {self.quote or '"', self.escape} & set(self.separator):
            raise Refusal("separator= holds the quote or the escape; pass another quote= or escape=")
        if self.quote and self.quoting is False:
            raise Refusal("quoting=False says that there are no quotes; leave out that or quote=")
        if self.widths is not None:
            if not self.widths or min(self.widths.values()) < 1:
                raise _DECLARED["widths"].refusal()
            if marks or self.header or self.reader:
                raise Refusal(
                    "widths= says all about a line; leave out separator=, quote=, escape=, header= and reader="
                )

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
        if self.implied_decimals:
            rest.append(repr(sorted(self.implied_decimals.items())))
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


_DECLARED = {each.name: Option.of_field(each) for each in fields(Options) if each.metadata}
