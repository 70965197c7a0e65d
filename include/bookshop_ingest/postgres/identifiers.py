"""Table names as users write them. They reach SQL only as quoted identifiers."""

from __future__ import annotations

import re
from functools import lru_cache

from bookshop_ingest.common.errors import Refusal

_PART = r'"(?:[^"]|"")+"|[^.]+'
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})", re.DOTALL)
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')
_HISTORY, _LONGEST_NAME = "_history", 63
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def unquote(part: str, *, fold: bool = True) -> str:
    """An identifier as PostgreSQL stores it: in lower case, unless it was quoted."""
    if quoted := _QUOTED.fullmatch(part):
        return quoted[1].replace('""', '"')
    return part.translate(_ASCII_LOWER) if fold else part


@lru_cache(maxsize=4096)
def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def spellings(table: str) -> list[tuple[str, ...]]:
    """The schema and the name as written and then, if that differs, as SQL would fold them."""
    match = _NAME.fullmatch(table.strip()) if isinstance(table, str) and "\0" not in table else None
    if not match:
        raise Refusal(f"{table!r} is not a table name; write it as schema.table")
    parts = [part for part in match.groups() if part]
    return list(dict.fromkeys(tuple(unquote(part, fold=fold) for part in parts) for fold in (False, True)))


def history_name(table: str) -> str:
    """The name of the table that keeps this one's states, quoted in the same way."""
    if len(spellings(table)[0][-1].encode()) > _LONGEST_NAME - len(_HISTORY):
        raise Refusal(f"The name {table} is too long to take the ending {_HISTORY}; shorten it")
    return f'{table[:-1]}{_HISTORY}"' if table.endswith('"') else table + _HISTORY
