"""A first table file for a sample file, with the feed's entry that loads it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.common.errors import Doubt, Refusal, listed
from bookshop_ingest.common.options import Options
from bookshop_ingest.drafting.table_drafts import Draft, draft_from, entry_lines, guess_comment, snake_case, table_file
from bookshop_ingest.feeds.fetching import Fetcher
from bookshop_ingest.feeds.files import lone_scope
from bookshop_ingest.postgres.identifiers import spellings
from bookshop_ingest.sources.files.stores import StoredFile

# This matches a number, a date or a time. A first row that has one is probably data, and not a header.
_FIGURE = re.compile(r"[^\w\s]?\s?\d[\d\s.,:/TZ+-]*[^\w\s]?")
# This matches a year, or a month or a day that starts with its year. A report may have a column for each.
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d){0,2}")


def describe(
    file: StoredFile, options: Options, table: str | None = None, pattern: str = "*", **more_arguments: str | None
) -> str:
    """Return a table file for a sample file. The sample is read again with each option that it turns out to need.

    :param more_arguments: any other arguments that belong in the feed's entry
    """
    questions: list[str] = []
    # The columns are guessed without a footer, which would make them all text. Whether it is one, the user must say.
    without_footer: dict[str, Any] = {}
    takes_doubted_rows = False
    while True:
        try:
            context = ReadContext(takes_doubted_rows=takes_doubted_rows)
            reading = _TrialRead(file, replace(options, **without_footer), pattern, context)
            needed = reading.needed_options()
        except Doubt as doubt:
            if takes_doubted_rows:
                raise
            questions += _as_remarks(doubt, file)
            untried = _not_yet_set(replace(options, **without_footer), doubt.suggestion)
            without_footer, takes_doubted_rows = without_footer | untried, not untried
            continue
        except Refusal as refusal:
            if not (needed := _not_yet_set(options, refusal.suggestion)):
                raise
        if not needed:
            break
        options = replace(options, **needed)

    draft, stem = reading.draft, snake_case(PurePath(file.name).name.split(".")[0])
    name = spellings(table)[-1] if table else ["raw", stem[:60]]
    given = {
        each.name: getattr(options, each.name)
        for each in fields(options)
        if getattr(options, each.name) != each.default
    }
    entry = {
        "prefix": f"partners/{name[-1]}/",
        "table": f"load_{name[-1]}.sql",
        **({"pattern": pattern} if pattern != "*" else {}),
        **{name: value for name, value in more_arguments.items() if value},
        **draft.conventions,
        **{name: value for name, value in given.items() if name not in ("pgp_keys", "reader")},
        **({"columns": draft.renamed} if draft.renamed else {}),
    }
    comments = [
        guess_comment(draft, "rows"),
        *questions,
        *reading.remarks(),
        *entry_lines(name[-1], entry),
    ]
    return table_file(name, draft.lines(), comments)


def _as_remarks(doubt: Doubt, file: StoredFile) -> list[str]:
    """A question that only the user can answer, since one answer drops rows and the other may store a total."""
    lines = [f"{name}={value!r}" for name, value in doubt.suggestion.items()]
    remarks = [f"Its load will ask, until you answer in the entry: {doubt.headline.removeprefix(f'{file.name}, ')}."]
    return [*remarks, *(f"That would be {line}." for line in lines)]


def _not_yet_set(options: Options, suggestion: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a suggestion that concerns options which still have their defaults."""
    return {name: value for name, value in suggestion.items() if getattr(options, name) == getattr(Options, name)}


class _TrialRead:
    """One pass over the whole file, which drafts its columns and notes the rows that would be rejected."""

    def __init__(self, file: StoredFile, options: Options, pattern: str, context: ReadContext) -> None:
        self._options, self._context = options, context
        self._rejection_reasons: Counter[str] = Counter()
        self._suggestions: dict[str, object] = {}
        self._second_row: Mapping[str, str | None] = {}
        self._lines_of_one_cell: list[str] = []
        self._has_header = False
        with Fetcher(lone_scope(file, pattern), self._context, options) as fetcher:
            fetcher.listed_file(file.name, [file])
            source = fetcher.source(file.name)
            self._columns_from_file_name = source.name_values.keys()
            self.draft: Draft = draft_from(source, self._observed(source.read(self._context)), options)

    def _observed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._has_header = batch.rules.has_header and not (self._options.header or self._options.widths)
            self._rejection_reasons.update(row.reason for row in batch.broken if not row.has_one_cell)
            for row in batch.broken:
                self._suggestions |= {} if row.has_one_cell else row.suggestion
            if len(batch.rows) and not self._second_row:
                [self._second_row] = batch.raw([0])
            self._lines_of_one_cell += ["".join(row.cells).strip() for row in batch.broken if row.has_one_cell][:10]
            yield batch

    def needed_options(self) -> dict[str, Any]:
        """The options to read the file again with, or none if this pass has read it properly."""
        names = [name for name in self.draft.columns if name not in self._columns_from_file_name]
        figures = [name for name in names if _FIGURE.fullmatch(name)]
        if self._has_header and figures and not self._are_headings(figures):
            return {"header": [f"column_{number}" for number in range(1, len(names) + 1)]}
        needed = _not_yet_set(self._options, self._suggestions)
        # A misread quote can make a row short, so the escape is tried alone first.
        return {"escape": needed["escape"]} if "escape" in needed else needed

    def _are_headings(self, figures: Sequence[str]) -> bool:
        """Whether the first row's figures are several periods in order, above cells that are no periods."""
        is_in_order = list(figures) in (sorted(set(figures)), sorted(set(figures), reverse=True))
        are_periods = len(figures) > 1 and all(map(_PERIOD.fullmatch, figures))
        is_like_next_row = all(_PERIOD.fullmatch(self._second_row.get(name) or "") for name in figures)
        return are_periods and is_in_order and not is_like_next_row

    def remarks(self) -> Iterator[str]:
        is_all_text = not any(guess.sql != "text" or guess.remark for guess in self.draft.columns.values())
        if self._options.header and self._options.header[0] == "column_1":
            yield "The file seems to have no header, as it starts with figures. Name its columns here and in header=."
        elif self._has_header and (is_all_text or any(map(_FIGURE.fullmatch, self.draft.columns))):
            yield "The names are its first row. If it has no header, pass --header, or that row is lost."
        yield from (f"{note}." for note in self._context.notes)
        yield from (
            f"{count:,} rows would be rejected, as each {reason}." for reason, count in self._rejection_reasons.items()
        )
        if self._lines_of_one_cell:
            yield f"These lines would be rejected, unless ignore_rows= has them: {listed(self._lines_of_one_cell, 5)}"
        yield "With no primary key, rows are appended. If each file has all the rows of a day, add replace_by=."
        for header in self.draft.unique[:1]:
            name = self.draft.names[header]
            yield f"If {name} is unique in all files, and a later row replaces an earlier, make it the primary key."
