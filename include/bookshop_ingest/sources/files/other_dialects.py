"""Detecting text in a dialect that its feed has not declared, so as to refuse it and name the option to set."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import NoTable, Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.header import Header, best_header

_PUNCTUATION = re.compile(r"""(?:[^\w\s"'.()%/-]|[þ\x1c-\x1f])+""")
_SEPARATOR_CHARACTERS = "~^*#@!:;|¦§"
_OTHER_QUOTES = "'`þ"
_GAP_BETWEEN_COLUMNS = re.compile(r"\S {2,}\S")


def refuse_other_dialect(
    lines: Sequence[str],
    rows: Sequence[Sequence[str]],
    header: Header,
    separator: str,
    context: ReadContext,
    options: Options,
    source: str,
) -> None:
    """Refuse text that seems to have another separator or quote than it was parsed with, or fixed widths.

    :param rows: the first lines, as they were parsed with this separator
    """
    table = [row for row in rows[max(header.index, 0) :] if len(row) == len(header.cells) and any(row)]
    if options.separator is None:
        if longer := _longer_separator(table, separator):
            raise _missing_option(source, "separator", longer)
        if header.width == 1 or (context.names and not header.score) or (options.header and not table):
            _refuse_unsplit(lines, header, context, options, source)
    if options.quote is None and options.quoting is None:
        for quote in _OTHER_QUOTES:
            if any(quote in line for line in lines) and _is_quoted_with(quote, table, has_header=header.index >= 0):
                raise _missing_option(source, "quote", quote, ", or quoting=False if quotes are plain text")


def _missing_option(source: str, option: str, value: str, otherwise: str = "") -> Refusal:
    written = json.dumps(value, ensure_ascii=False)
    return Refusal(f"{source} seems to have the {option} {written}; pass {option}={written}{otherwise}").suggesting(
        **{option: value}
    )


def _longer_separator(table: Sequence[Sequence[str]], separator: str) -> str | None:
    """The real separator, if the one used is only a part of it.

    Splitting `a~|~b` at `|` leaves a `~` at the edge of every cell, which gives it away.
    """
    neighbours = [pair for row in table for pair in pairwise(row)]
    if not neighbours:
        return None
    before = _shared_punctuation([left[::-1] for left, _ in neighbours])[::-1]
    after = _shared_punctuation([right for _, right in neighbours])
    return before + separator + after if (before and after) or (len(table) > 1 and (before or after)) else None


def _shared_punctuation(cells: Sequence[str]) -> str:
    """The separator-like characters with which all the cells start."""
    places = takewhile(lambda each: len(set(each)) == 1 and each[0] in _SEPARATOR_CHARACTERS, zip(*cells, strict=False))
    return "".join(each[0] for each in places)


def _refuse_unsplit(lines: Sequence[str], header: Header, context: ReadContext, options: Options, source: str) -> None:
    """Look for another separator, or for fixed widths, in lines that the usual separators failed to split."""
    texts = [text for line in lines if (text := line.rstrip("\r\n")).strip()]
    runs = Counter(run for text in texts for run in set(_PUNCTUATION.findall(text)))
    is_aligned = 2 * sum(bool(_GAP_BETWEEN_COLUMNS.search(text)) for text in texts) > len(texts)
    candidates = [run for run, _ in runs.most_common(3)]
    if context.names and not is_aligned:
        candidates.append(" ")
    for candidate in candidates:
        rows = [text.split(candidate) for text in texts]
        other = best_header(rows, context.names, options.header)
        is_regular = other and other.width > 1 and 2 * sum(len(row) == len(other.cells) for row in rows) > len(rows)
        if other and context.names and not options.header:
            if other.score > max(header.score, 1):
                raise _missing_option(source, "separator", candidate)
        elif is_regular and all(candidate in text for text in texts[:2]):
            raise _missing_option(source, "separator", candidate)
    [(length, count)] = Counter(map(len, texts)).most_common(1) or [(0, 0)]
    has_equal_lines = count > max(len(texts) / 2, 1) and length > (12 if context.names else 40)
    if (is_aligned or has_equal_lines) and not (header.score and context.names and not options.header):
        raise NoTable(
            f"{source} has no separator, and may have columns of fixed widths; if so, give them, as in "
            'widths={"isbn": 13, "qty": 4}. If it has one column and no header, pass separator="," and header='
        )


def _is_quoted_with(quote: str, table: Sequence[Sequence[str]], *, has_header: bool) -> bool:
    """Whether this character encloses every cell of the header, or every value of some column."""

    def are_quoted(cells: Sequence[str]) -> bool:
        filled = [cell.strip() for cell in cells if cell.strip()]
        return bool(filled) and all(len(cell) > 1 and cell[0] == quote == cell[-1] for cell in filled)

    if not table or (has_header and are_quoted(table[0])):
        return bool(table)
    rows = table[has_header:]
    # A single row proves nothing, since a title may start and end with an apostrophe.
    return len(rows) > 1 and any(map(are_quoted, zip(*rows, strict=True)))
