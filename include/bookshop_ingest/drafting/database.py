"""A table file for a table or a query of another database."""

from __future__ import annotations

import json
import re
from contextlib import closing
from itertools import islice

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.mapping import DEFAULT_VERSION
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
# These name when the whole row last changed. `password_changed_at` is about one column, and so is no version.
_NAME_OF_A_VERSION = re.compile(
    r"_?((row|record|date|time|sys)_?)?(last_?)?(updated?|modified|modification|changed?)(_?(at|on|date|time|timestamp|ts|utc))*"
)


def describe_selection(database: Database, conn_id: str, selection: Selection, table: str | None) -> str:
    if columns := database.catalogue(selection):
        draft = Draft(
            0, {each.name: Guess(f"{each.sql} not null" if each.is_required else each.sql) for each in columns}
        )
        key, origin = [identifier(draft.names[each.name]) for each in columns if each.is_in_key], "its catalogue"
    else:
        with closing(database.read(selection, Bounds(), lambda name: None)) as batches:
            source = Source(selection.name, lambda context: batches)
            draft = draft_from(source, islice(batches, _BATCHES_SAMPLED), Options())
        key, origin = [], f"{draft.rows:,} rows"

    name = spellings(table)[-1] if table else ["raw", snake_case(selection.table[-1]) if selection.source else conn_id]
    times = [draft.names[header] for header, guess in draft.columns.items() if guess.sql.startswith("timestamp")]
    versions = [each for each in times if _NAME_OF_A_VERSION.fullmatch(each)]
    if len(versions) > 1 and DEFAULT_VERSION not in versions:
        versions = []
    entry = {
        "conn_id": conn_id,
        "source": selection.source,
        "query": selection.query,
        "table": f"load_{name[-1]}.sql",
        "version_column": suggested_version_column(versions),
        "columns": draft.renamed,
        "snapshot": True,
        "null_values": sorted({each.zero for each in columns or () if each.zero}),
    }
    comments = [
        f"A draft for {json.dumps(selection.name)}, from {origin}.",
        *([] if key else ["With no primary key, a row that changes is deleted and inserted. Add one if there is one."]),
        *entry_lines(name[-1], {option: value for option, value in entry.items() if value}),
    ]
    return table_file(name, draft.lines(version_may_be_empty=True), comments, key)
