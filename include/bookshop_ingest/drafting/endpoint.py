"""Settings and table files for an endpoint, guessed from its first page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bookshop_ingest.cells.batches import LIVE_RECORDS, Source
from bookshop_ingest.cells.json_text import encode_json
from bookshop_ingest.cells.paths import search
from bookshop_ingest.cells.records import to_batches
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.drafting.table_drafts import (
    Draft,
    draft_from,
    guess_comment,
    identifier,
    qualified,
    snake_case,
    suggested_version_column,
    table_file,
)
from bookshop_ingest.postgres.identifiers import spellings
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging.pages import ask, likely_data_path, signs_in
from bookshop_ingest.sources.api.queries import Endpoint


def describe_endpoint(client: Client, endpoint: str, options: Options, table: str | None) -> str:
    records, api = _first_page(client, endpoint)
    stem = snake_case(endpoint.partition("?")[0].strip("/").rpartition("/")[2].partition(".")[0])
    *schema, stem = spellings(table)[-1] if table else ("raw", stem)
    parent = _draft(records, options)
    lists = _lists_in(records) if parent.unique else {}
    if lists:
        parent = _draft(
            [{name: value for name, value in each.items() if name not in lists} for each in records], options
        )
    # An API sends the same records on more than one run, so unlike a file's rows they cannot load without a key.
    key = [identifier(parent.names[name]) for name in parent.unique[:1]]
    advice = "Check that the primary key is the API's own." if key else "Add the primary key, on which records merge."
    comments = [guess_comment(parent, "records"), advice]
    files = {f"load_{stem}.sql": table_file([*schema, stem], parent.lines(), comments, key)}
    children = {}
    for name, path in lists.items():
        child = f"{stem}_{snake_case(name)}"
        draft = _draft([row for record in records for row in search(path, record, "children") or ()], options)
        link = f"{parent.columns[parent.unique[0]].sql} not null references {qualified([*schema, stem])}"
        lines = [
            ("parent_id", link, ""),
            ("_position", "integer not null", "its place in the list, from 1"),
            *draft.lines(),
        ]
        children[path] = f"load_{child}.sql"
        comments = [guess_comment(draft, "records"), "Its rows are replaced with their parent."]
        files[children[path]] = table_file([*schema, child], lines, comments, ["parent_id", "_position"])

    versions = [name for name in parent.names.values() if "updated" in name or "modified" in name]
    arguments = {
        "table": f"load_{stem}.sql",
        "api": api,
        "children": children,
        "version_column": suggested_version_column(versions),
        "columns": parent.renamed,
    }
    return "\n".join(
        [
            "-- For the operator. Look up since_param in the API's manual, as a reply cannot show it.",
            *(f"--     {name}={encode_json(value).decode()}," for name, value in arguments.items() if value),
            *(f"\n-- dags/sql/{name}\n{text}" for name, text in files.items()),
        ]
    )


def _first_page(client: Client, endpoint: str) -> tuple[list[Any], dict[str, str]]:
    """Return the first page's records, and the settings that the endpoint seems to need besides those it has."""
    settings, query = client.api.settings, Endpoint(client.api, endpoint).query(None, None)
    reply = ask(client, settings, query)
    path: str | None = settings.data_path
    if not isinstance(search(settings.data_path, reply.document, "data_path"), list):
        path = likely_data_path(reply.document)
    records = [] if path is None else search(path, reply.document, "data_path")
    if path is None or not (records := [record for record in records if isinstance(record, Mapping)]):
        raise Refusal(
            "The first page has no records to go by; set data_path, or ask for a range that has some",
            client.excerpt(reply.start, reply.url),
        )
    api = {} if path == settings.data_path else {"data_path": path}
    if not (settings.paging or settings.next_path or settings.more_path):
        api |= signs_in(reply, path, len(records)).suggestion()
    return records, api


def _lists_in(records: Sequence[Any]) -> dict[str, str]:
    """The fields that hold lists of objects, each with its list's path."""
    found = {}
    for record in records:
        for name, value in record.items():
            if name not in found and (path := likely_data_path({name: value})):
                found[name] = path
    return found


def _draft(records: Sequence[Any], options: Options) -> Draft:
    batches = list(to_batches(records, np.arange(1, len(records) + 1), source="The page", names=(), rules=LIVE_RECORDS))
    return draft_from(Source("The page", lambda context: iter(batches)), batches, options)
