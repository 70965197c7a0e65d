"""Writing the first draft of a table file."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bookshop_ingest.cells.batches import Batch, FormatRules, ReadContext, Source
from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.mapping import DEFAULT_VERSION
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.drafting.column_guesses import ColumnGuesser, Guess
from bookshop_ingest.postgres.identifiers import quote

_TAKEN_COLUMN_NAMES = ("_load_id", "ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")
_LONGEST_NAME = 63
_NAME_OF_A_KEY = re.compile(r"(^|_)(id|isbn\d*|sku|key)$")
_ROWS_COMPARED = 50_000
_RESERVED_WORDS = frozenset(
    "all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate "  # noqa: SIM905
    "collation column concurrently constraint create cross current_catalog current_date current_role "
    "current_schema current_time current_timestamp current_user default deferrable desc distinct do else end "
    "except false fetch for foreign freeze from full grant group having ilike in initially inner intersect into "
    "is isnull join lateral leading left like limit localtime localtimestamp natural not notnull null offset on "
    "only or order outer overlaps placing primary references returning right select session_user similar some "
    "symmetric system_user table tablesample then to trailing true union unique user using variadic verbose "
    "when where window with exclude".split()
)


@dataclass
class Draft:
    """The columns that are suggested for a table.

    :param rows: how many rows the guesses rest on
    :param columns: each column's guess, by its name in the source
    :param unique: the source's columns that could be the key: named like one, with no value missing or repeated
    :param names: the table's name for each column, by its name in the source
    """

    rows: int
    columns: Mapping[str, Guess]
    unique: Sequence[str] = ()
    names: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.names, spellings = {}, list(map(normalise, self.columns))
        for position, header in enumerate(self.columns, 1):
            is_like_another = spellings.count(normalise(header)) > 1
            choices = [header] if is_like_another else [snake_case(header), header]
            free = (each for each in choices if each not in (*_TAKEN_COLUMN_NAMES, *self.names.values()))
            self.names[header] = next((each for each in free if _is_usable(each)), f"column_{position}")

    @property
    def renamed(self) -> dict[str, str]:
        """The names that differ too much from the source's to match by themselves, as `columns=` takes them."""
        return {header: name for header, name in self.names.items() if normalise(name) != normalise(header)}

    @property
    def conventions(self) -> dict[str, str]:
        """The `decimal` and the `date_order`, if the columns that show one agree."""
        shown = {pair for guess in self.columns.values() for pair in guess.conventions.items()}
        return {option: way for option, way in sorted(shown) if sum(option == each for each, _ in shown) == 1}

    def lines(self, *, version_may_be_empty: bool = False) -> list[tuple[str, str, str]]:
        """Each column's name, type and remark, as `table_file` takes them."""
        version = "the version: its highest value wins"
        if not version_may_be_empty:
            version += ", and a row without one is rejected"
        return [
            (
                identifier(self.names[header]),
                guess.sql,
                guess.remark or (version if self.names[header] == DEFAULT_VERSION else ""),
            )
            for header, guess in self.columns.items()
        ]


def draft_from(source: Source, batches: Iterable[Batch], options: Options) -> Draft:
    """Guess the columns of a source from its batches."""

    def new_converters(rules: FormatRules) -> Converters:
        return Converters(source, options, ReadContext(), rules)

    rows, guessers, seen = 0, dict[str, ColumnGuesser](), dict[str, list[str | None]]()
    for batch in batches:
        for name, cells in batch.columns.items():
            if name not in guessers:
                guessers[name] = ColumnGuesser(snake_case(name), partial(new_converters, batch.rules))
            guessers[name].observe(cells, batch.rows)
            if rows < _ROWS_COMPARED and _NAME_OF_A_KEY.search(snake_case(name)):
                seen.setdefault(name, []).extend(cells.text.to_pylist())
        rows += len(batch.rows)
    unique = [
        name for name, values in seen.items() if 0 < rows == guessers[name].filled and len({*values}) == len(values)
    ]
    return Draft(rows, {name: guesser.guess() for name, guesser in guessers.items()}, unique)


def table_file(
    table: Sequence[str], lines: Sequence[tuple[str, str, str]], comments: Iterable[str], key: Sequence[str] = ()
) -> str:
    """The text of a `.sql` file that creates a table.

    :param table: the schema, if any, and the name
    :param lines: each column's name, its type and a remark
    :param comments: the lines of the comment at the top
    """
    lines = [*lines, ("_load_id", "bigint", "names each row's load, which undo and corrections need")]
    width = max(len(name) for name, _, _ in lines)
    parts = [(f"{name:<{width}} {kind}", remark) for name, kind, remark in lines]
    parts += [(f"primary key ({', '.join(key)})", "")] if key else []
    body = [
        f"    {text}{',' if number < len(parts) else ''}{f'  {_comment(remark)}' if remark else ''}"
        for number, (text, remark) in enumerate(parts, 1)
    ]
    schemas = [f"create schema if not exists {identifier(name)};" for name in table[:-1]]
    return "\n".join(
        [*map(_comment, comments), *schemas, "", f"create table if not exists {qualified(table)} (", *body, ");"]
    )


def guess_comment(draft: Draft, unit: str) -> str:
    """The comment that opens a guessed table file.

    :param unit: what the source calls its rows, such as "records"
    """
    return f"A guess from {draft.rows:,} {unit}. Narrow the types, and add `not null` where a value is required."


def suggested_version_column(candidates: Sequence[str]) -> str | None:
    """The `version_column=` to suggest, or None if there is no candidate or the default is one of them."""
    return candidates[0] if candidates and DEFAULT_VERSION not in candidates else None


def entry_lines(name: str, entry: Mapping[str, object]) -> list[str]:
    """The lines of a comment that shows a feed's entry, ready to paste."""
    options = [f"        {_as_python(option)}: {_as_python(value)}," for option, value in entry.items()]
    return ["Its entry for dags/bookshop_feeds.py:", f"    {_as_python(name)}: {{", *options, "    },"]


def _as_python(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


def _comment(text: str) -> str:
    """An SQL comment of one line. Jinja's tags are broken up in it, because a table file is also a template."""
    return "-- " + re.sub(r"\{(?=[{%#])", "{ ", " ".join(text.splitlines()))


def _is_usable(name: str) -> bool:
    return len(name.encode()) <= _LONGEST_NAME and name.isprintable() and "{" not in name


def snake_case(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKC", header))
    words = re.sub(r"[\W_]+", "_", spaced).strip("_").lower()
    return "_" * header.startswith("_") + words if words else header


def qualified(table: Sequence[str]) -> str:
    return ".".join(map(identifier, table))


def identifier(name: str) -> str:
    return name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _RESERVED_WORDS else quote(name)
