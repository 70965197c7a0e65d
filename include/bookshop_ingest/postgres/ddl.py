"""Tables given as a file of idempotent DDL."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.postgres.identifiers import unquote

# A range up to the last character of Unicode would be slow to compile.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
# PostgreSQL's own rules. sqlparse takes a backslash for an escape in any string, and lets no comment nest.
_TOKEN = re.compile(
    rf"""
    (?P<space> [ \t\r\n\f\v]+ | --[^\r\n]* | /\* )
    | [eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+' | "(?:[^"]|"")*+"
    | (?P<tag> \$(?:{_LETTER}(?:{_LETTER}|\d)*)?\$ ) .*? (?P=tag)
    | (?P<name> {_LETTER}(?:{_LETTER}|[\d$])* )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class DdlFile:
    """A table's file, which has exactly one CREATE TABLE.

    :param table: the target of the file's one CREATE TABLE
    :param definition: what follows the name in that statement
    """

    name: str
    sql: str
    table: str
    definition: str

    @property
    def digest(self) -> str:
        """A hash of the file that ignores comments and spacing, as rendering a template drops the last line end."""
        return hashlib.sha256("".join(_stripped(_words(self.sql))).encode()).hexdigest()


def parse_ddl(name: str, sql: str) -> DdlFile:
    creates = [rest for statement in _split(_words(sql), ";") if (rest := _after_create_table(statement))]
    creates = [words for words in creates if ("partition", "of") not in pairwise(filter(str.strip, words))]
    if len(creates) != 1:
        raise Refusal(f"{name} has {len(creates)} CREATE TABLE statements; it needs exactly one")
    [words] = creates
    end = next((n for n, word in enumerate(words) if word in (" ", "(")), len(words))
    return DdlFile(name, sql, "".join(words[:end]), "".join(_stripped(words[end:])))


def alterations(ddl: DdlFile) -> list[str]:
    """What the file's own ALTER TABLE statements do to its table, each as the text after the table's name."""
    opening = re.compile(rf"alter table (?:if exists )?(?:only )?{re.escape(ddl.table)} ")
    statements = map("".join, _split(_words(ddl.sql), ";"))
    return [statement[found.end() :] for statement in statements if (found := opening.match(statement))]


def _words(sql: str) -> list[str]:
    """Tokens, with one space for each run of space and comments. Unquoted names are in lower case."""
    words: list[str] = []
    position = 0
    while token := _TOKEN.match(sql, position):
        position = _comment_end(sql, position) if token[0] == "/*" else token.end()
        if token[0] == "." and words[-1:] == [" "]:
            words.pop()
        if not token["space"]:
            words.append(unquote(token[0]) if token["name"] else token[0])
        elif words[-1:] not in ([" "], ["."]):
            words.append(" ")
    return words


def _comment_end(sql: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


def _split(words: list[str], separator: str) -> Iterator[list[str]]:
    """Split where no bracket is open."""
    depth = start = 0
    for position, word in enumerate(words):
        if word == separator and depth == 0:
            yield _stripped(words[start:position])
            start = position + 1
        depth += (word in ("(", "[")) - (word in (")", "]"))
    yield _stripped(words[start:])


def _stripped(words: list[str]) -> list[str]:
    words = words[1:] if words[:1] == [" "] else words
    return words[:-1] if words[-1:] == [" "] else words


def _after_create_table(statement: list[str]) -> list[str] | None:
    """The words after `create table [if not exists]`, or None for any other statement."""
    for opening in ("create table", "create unlogged table"):
        for phrase in (f"{opening} if not exists", opening):
            length = 2 * len(phrase.split()) - 1
            if "".join(statement[:length]) == phrase:
                return _stripped(statement[length:])
    return None


def is_file_name(table: object) -> bool:
    """Whether a table, as written, names a file. What a template yields is never one."""
    return isinstance(table, str) and table.lower().endswith(".sql") and "{" not in table


def read_ddl_file(name: str, folders: Sequence[Path]) -> str:
    for folder in folders:
        if (path := folder / name).is_file():
            try:
                return path.read_text("utf-8-sig")
            except UnicodeError:
                raise Refusal(f"The table file {name} is not UTF-8; save it as that") from None
    raise Refusal(f"The table file {name} was not found; put it in dags/sql", f"Sought in: {listed(folders)}")


def resolve_table(table: str, folders: Sequence[Path]) -> str | DdlFile:
    """A `table` as a user wrote it: the name of a table, or of a file in one of these folders."""
    return parse_ddl(table, read_ddl_file(table, folders)) if is_file_name(table) else table


def table_name(target: str | DdlFile) -> str:
    return target.table if isinstance(target, DdlFile) else target
