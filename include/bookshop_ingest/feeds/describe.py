"""A first CREATE TABLE for a file: for each column, the narrowest type whose own check it passes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, Cells, ReadContext, Rows, Source, matches
from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.mapping import DEFAULT_VERSION
from bookshop_ingest.contract.table import Column, ColumnType
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.feeds.fetching import Fetcher
from bookshop_ingest.feeds.files import lone_scope
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.sources.files.stores import StoredFile

SAMPLE_ROWS = 50_000
_CANDIDATES = {
    "isbn": "bookshop_meta.isbn",
    "int8": "bigint",
    "numeric": "numeric",
    "bool": "boolean",
    "date": "date",
    "timestamptz": "timestamptz",
    "time": "time",
    "uuid": "uuid",
    "jsonb": "jsonb",
}
# So few misfits are taken for bad rows, not for a sign of another type.
_MISFIT_SHARE = 0.02
_RESERVED = frozenset(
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
class _Sample:
    parts: list[tuple[Cells, Rows]] = field(default_factory=list)

    @property
    def values(self) -> pa.Array:
        return pa.concat_arrays([cells.text for cells, _ in self.parts]).drop_null()


def describe(file: StoredFile, options: Options, table: str | None = None, pattern: str = "*") -> str:
    context = ReadContext()
    with Fetcher(lone_scope(file, pattern), context, options) as fetcher:
        fetcher.offer(file.name, [file])
        source = fetcher.source(file.name)
        batches = list(_first_rows(source.read(context)))
    stem = snake_case(PurePath(file.name).name.split(".")[0])
    return table_file(source, batches, options, spellings(table)[-1] if table else ["raw", stem]).sql


@dataclass(frozen=True)
class Suggestion:
    """:param key: the column that looks like the key, and its type"""

    sql: str
    name: str
    key: tuple[str, str] | None
    columns: Mapping[str, str]


def table_file(
    source: Source, batches: Sequence[Batch], options: Options, table: Sequence[str], parent: Suggestion | None = None
) -> Suggestion:
    """:param parent: the table whose children these rows are"""
    context = ReadContext()
    new_converters = partial(Converters, source, options, context, batches[0].rules)
    rows, samples = sum(len(batch.rows) for batch in batches), dict[str, _Sample]()
    for batch in batches:
        for name, cells in batch.columns.items():
            samples.setdefault(name, _Sample()).parts.append((new_converters().tidy(cells, name), batch.rows))

    lines, key, taken = [], None, {"_load_id", "ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}
    headers = list(map(normalise, samples))
    for header, sample in samples.items():
        name = snake_case(header)
        if len(name.encode()) > 63 or name in taken or headers.count(normalise(header)) > 1:
            name = header if header not in taken and len(header.encode()) <= 63 else f"column_{len(taken)}"
        taken.add(name)
        kind, remarks = _type_of(name, sample, new_converters)
        if name != header and normalise(name) != normalise(header):
            remarks.append(f"map {shown(header)} to it with columns=")
        values = sample.values
        if name == DEFAULT_VERSION:
            remarks.append("the version: its highest value wins, and a row without one is rejected")
        if not (key or parent) and re.search(r"(^|_)(id|isbn\d*|sku|key)$", name) and 0 < rows == len(values.unique()):
            key, kind = (name, kind), f"{kind} primary key"
        lines.append((_identifier(name), kind, "; ".join(remarks)))
    types = {name: kind for name, kind, _ in lines}
    if parent and parent.key:
        link = f"{parent.key[1]} not null references {parent.name}"
        lines = [("parent_id", link, ""), ("_position", "integer not null", "its place in the list, from 1"), *lines]
    lines.append(("_load_id", "bigint", "names each row's load, so that a corrected file can replace its rows"))

    if parent:
        lines.append(("primary key (parent_id, _position)", "", ""))
    schema, qualified = table[:-1], ".".join(map(_identifier, table))
    width = max(len(name) for name, kind, _ in lines if kind)
    body = [
        f"    {f'{name:<{width}} {kind}'.rstrip()}{',' if n < len(lines) else ''}{f'  -- {remark}' if remark else ''}"
        for n, (name, kind, remark) in enumerate(lines, 1)
    ]
    keyless = (
        "Its rows are replaced with their parent." if parent else "With no primary key, each file's rows are appended."
    )
    sql = "\n".join(
        [
            f"-- A guess from {rows:,} rows. Check the types, and add `not null` where a value is required.",
            "-- Rows merge on the primary key." if key else f"-- {keyless}",
            *(f"create schema if not exists {_identifier(name)};" for name in schema),
            "",
            f"create table if not exists {qualified} (",
            *body,
            ");",
        ]
    )
    return Suggestion(sql, qualified, key, types)


def _first_rows(batches: Iterator[Batch]) -> Iterator[Batch]:
    read = 0
    for batch in batches:
        yield batch
        if (read := read + len(batch.rows)) >= SAMPLE_ROWS:
            return


def _type_of(name: str, sample: _Sample, new_converters: partial[Converters]) -> tuple[str, list[str]]:
    values = sample.values
    if not len(values):
        return "text", ["empty so far"]
    for kind, sql in _CANDIDATES.items():
        if not _is_plausible(kind, name, values):
            continue
        column = Column(name, ColumnType(kind, -1, sql, sql), False, None, None, False, False)
        converters = new_converters()
        with suppress(Refusal):
            misfits, converted = _try(column, sample, converters)
            if len(misfits) <= max(_MISFIT_SHARE * len(values), len(values) >= 5) and not (misfits and kind == "date"):
                remarks = [f"{len(misfits):,} would be rejected, such as {shown(misfits[0])}"] if misfits else []
                remarks += [f"ambiguous: pass {c.option}= (--{c.option.replace('_', '-')})" for c in converters.doubts]
                return _numeric(converted) if kind == "numeric" else sql, remarks
    return "text", []


def _is_plausible(kind: str, name: str, values: pa.Array) -> bool:
    if kind == "isbn":
        return "isbn" in name or "ean" in name.split("_")
    if kind in ("int8", "numeric"):  # A leading zero or plus marks a code, and `1.00` a price.
        return not matches(values, r"[0+]\d+" + (r"|.*[.,].*" if kind == "int8" else "")).any()
    return kind != "jsonb" or bool(matches(values, r"(?s)[\[{].*").all())


def _try(column: Column, sample: _Sample, converters: Converters) -> tuple[list[str], pa.Array]:
    while True:
        with suppress(Reread):
            parts = [(cells, rows) for cells, rows in sample.parts if len(rows)]
            results = [converters.convert(column, cells, rows) for cells, rows in parts]
            misfits = [
                value
                for (cells, _), result in zip(parts, results, strict=True)
                for bad, _ in result.problems
                for value in cells.text.filter(bad).to_pylist()
            ]
            return misfits, pa.concat_arrays([result.values for result in results])


def _numeric(values: pa.Array) -> str:
    scale = pc.max(pc.utf8_length(pc.replace_substring_regex(values, r"^[^.]*\.?", ""))).as_py()
    return "numeric(18, 2)" if 0 < scale <= 2 and pc.max(pc.utf8_length(values)).as_py() < 16 else "numeric"


def snake_case(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKC", header))
    words = re.sub(r"[\W_]+", "_", spaced).strip("_").lower()
    return "_" * header.startswith("_") + words if words else header


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _RESERVED else quote(name)
