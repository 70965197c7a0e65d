"""A table file for a table or a query of another database."""

from __future__ import annotations

import json
from contextlib import closing
from itertools import islice

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.options import Options
from bookshop_ingest.drafting.column_guesses import Guess
from bookshop_ingest.drafting.table_drafts import (
    Draft,
    draft_from,
    entry_lines,
    identifier,
    snake_case,
    suggested_version_column,
    table_file,
)
from bookshop_ingest.postgres.identifiers import spellings
from bookshop_ingest.sources.databases.reading import Bounds, Database
from bookshop_ingest.sources.databases.selection import Selection

_BATCHES_SAMPLED = 5


def describe_selection(database: Database, conn_id: str, selection: Selection, table: str | None) -> str:
    if columns := database.catalogue(selection):
        draft = Draft(
            0, {each.name: Guess(f"{each.sql} not null" if each.is_required else each.sql) for each in columns}
        )
        key, origin = [identifier(draft.names[each.name]) for each in columns if each.is_in_key], "its catalogue"
    else:
        with closing(database.read(selection, Bounds())) as batches:
            source = Source(selection.name, lambda context: batches)
            draft = draft_from(source, islice(batches, _BATCHES_SAMPLED), Options())
        key, origin = [], f"{draft.rows:,} rows"

    name = spellings(table)[-1] if table else ["raw", snake_case(selection.table[-1]) if selection.source else conn_id]
    times = [draft.names[header] for header, guess in draft.columns.items() if guess.sql.startswith("timestamp")]
    versions = [each for each in times if "updated" in each or "modified" in each or "changed" in each]
    entry = {
        "conn_id": conn_id,
        "source": selection.source,
        "query": selection.query,
        "table": f"load_{name[-1]}.sql",
        "version_column": suggested_version_column(versions),
        "columns": draft.renamed,
    }
    comments = [
        f"A draft for {json.dumps(selection.name)}, from {origin}.",
        *([] if key else ["Add the primary key, on which rows merge."]),
        *([] if versions else ["With no column that says when a row last changed, each run reads all of them."]),
        *entry_lines(name[-1], {option: value for option, value in entry.items() if value}),
    ]
    return table_file(name, draft.lines(), comments, key)
