"""The records that `deleted_path` says are gone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bookshop_ingest.cells.batches import Batch, Source
from bookshop_ingest.cells.paths import as_boolean, names_in, search
from bookshop_ingest.cells.records import to_records
from bookshop_ingest.common.errors import Refusal, shown


def with_deletions(source: Source, path: str | None) -> Source:
    """The same source, with its batches marking the records that the path says are deleted."""
    if not path:
        return source
    return replace(source, read=lambda context: (_marked(each, path, source) for each in source.read(context)))


def _marked(batch: Batch, path: str, source: Source) -> Batch:
    names = names_in(path, "deleted_path")
    if batch.rules.has_header and not names.intersection(batch.columns):
        raise Refusal(f"{source.name} has no column that deleted_path={path!r} names; spell it as the header does")
    deleted = np.zeros(len(batch.rows), bool) if batch.deleted is None else batch.deleted.copy()
    for index, record in enumerate(to_records(batch, names)):
        answer = search(path, record, "deleted_path")
        try:
            deleted[index] |= bool(as_boolean(answer))
        except ValueError:
            raise Refusal(
                f"{source.name}, {source.row_name(batch.rows[index])}: deleted_path={path!r} gives neither true nor "
                'false; compare the field, as in "status == \'deleted\'" or "deleted_at != `null`"',
                f"It gives {shown(str(answer))}",
            ) from None
    return replace(batch, deleted=deleted)
