"""What a feed reads of a database."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.identifiers import quote as quote_name
from bookshop_ingest.postgres.identifiers import spellings

# These are the parts of a query in which a semicolon ends nothing. MySQL differs in its strings and its comments.
_STANDARD_TOKEN = re.compile(
    r"""
    (?P<filler> \s+ | ; | --[^\n]* | /\*.*?\*/ )
    | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | \w+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_MYSQL_TOKEN = re.compile(
    r"""
    (?P<filler> \s+ | ; | (?:\#|--(?=\s|$))[^\n]* | /\*.*?\*/ )
    | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \w+ | .
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Selection:
    """A table's name, or else a query."""

    source: str | None = None
    query: str | None = None

    @classmethod
    def of_table(cls, schema: str, table: str) -> Selection:
        return cls(quote_name(schema, table))

    def __post_init__(self) -> None:
        if bool(self.source) == bool(self.query):
            raise Refusal("Give either source=, a table such as shop.items, or query=, a select")

    @property
    def name(self) -> str:
        """The selection's name in the ledger. A query's text may hold secrets, so only its hash is shown."""
        return self.source or f"query #{hashlib.sha256(' '.join(str(self.query).split()).encode()).hexdigest()[:8]}"

    @property
    def table(self) -> Sequence[str]:
        """The schema, if any, and the name, as they are written."""
        return spellings(str(self.source))[0]

    def as_sql(self, quote: Callable[[str], str], *, is_mysql: bool = False) -> str:
        """The SQL for a `from` clause. A query is followed by a line break, in case it ends in a comment."""
        if self.source:
            return ".".join(map(quote, self.table))
        query = _without_last_semicolon(str(self.query), _MYSQL_TOKEN if is_mysql else _STANDARD_TOKEN)
        return f"({query.strip()}\n) picked"

    def url_at(self, address: str) -> str:
        """The selection's URL for OpenLineage: `database.schema.table` for PostgreSQL, and else `database.table`."""
        server, _, database = address.rpartition("/")
        parts = [*self.table] if self.source else [self.name.replace(" #", "_")]
        if address.startswith("postgres"):
            parts = [database, *["public", *parts][-2:]]
        elif len(parts) == 1:
            parts = [database, *parts]
        return f"{server}/{'.'.join(filter(None, parts))}"


def _without_last_semicolon(query: str, token: re.Pattern[str]) -> str:
    """The query up to the semicolon that ends it, after which there may be comments."""
    end = None
    for found in token.finditer(query):
        if not found["filler"]:
            end = None
        elif found[0] == ";" and end is None:
            end = found.start()
    return query[:end]
