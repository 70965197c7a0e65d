"""What a feed reads of a database."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.identifiers import spellings


@dataclass(frozen=True)
class Selection:
    """A table's name, or else a query."""

    source: str | None = None
    query: str | None = None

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

    def as_sql(self, quote: Callable[[str], str]) -> str:
        """The SQL for a `from` clause. A query is followed by a line break, in case it ends in a comment."""
        return ".".join(map(quote, self.table)) if self.source else f"({str(self.query).strip().rstrip(';')}\n) picked"

    def url_at(self, address: str) -> str:
        """The selection's URL for OpenLineage: `database.schema.table` for PostgreSQL, and else `database.table`."""
        server, _, database = address.rpartition("/")
        parts = [*self.table] if self.source else [self.name.replace(" #", "_")]
        if address.startswith("postgres"):
            parts = [database, *["public", *parts][-2:]]
        elif len(parts) == 1:
            parts = [database, *parts]
        return f"{server}/{'.'.join(filter(None, parts))}"
