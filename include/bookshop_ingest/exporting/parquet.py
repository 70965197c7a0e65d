"""Writing one state of a table to a folder in S3: its Parquet files, and then their manifest."""

from __future__ import annotations

import json
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, count

import pyarrow as pa
import pyarrow.parquet

from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import LoadError, Refusal, room_on_disk
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.pipeline import read_ahead
from bookshop_ingest.exporting.arrow_types import USUAL_SCALE, arrow_type, from_text
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.sources.databases.postgresql import PostgreSQL
from bookshop_ingest.sources.databases.reading import Bounds
from bookshop_ingest.sources.databases.selection import Selection
from bookshop_ingest.sources.files.s3 import Bucket

# Spark and Athena skip files whose names start with an underscore, so they can be pointed at the whole folder.
MANIFEST = "_manifest.json"
FILE_BYTES = 128 * MIB
ROW_GROUP_BYTES = 32 * MIB


@dataclass(frozen=True)
class Export:
    manifest_url: str
    rows: int
    files: int
    notes: Sequence[str]


def folder_for(prefix: str, task: Task) -> str:
    """The folder for a task's export. It is the same for each try, and differs from that of any other task or run."""
    run = task.run_id or datetime.now(UTC).isoformat()
    task_hash = digest_of(map(str, (task.dag_id, run, task.task_id, task.map_index)))[:8]
    return f"{prefix.removesuffix('/')}/{re.sub(r'[^A-Za-z0-9_-]+', '-', run)}-{task_hash}/".lstrip("/")


def export_table(database: PostgreSQL, table: str, bucket: Bucket, folder: str) -> Export:
    """Write a table to a folder as Parquet files and a manifest.

    :param folder: must be this export's alone. An earlier export there stays until this one is whole, and then goes.
    """
    earlier, rounded = set(bucket.files(folder)), Counter[str]()
    if folder + MANIFEST not in earlier:
        _delete(bucket, earlier)  # They are what a killed try has left.
        earlier = set()
    stem = f"{folder}part-{secrets.token_hex(4)}-" if earlier else f"{folder}part-"
    may_have_manifest = False
    try:
        with room_on_disk(table), closing(read_ahead([_row_groups(database, table, rounded)], wait=False)) as groups:
            entries, rows = _write_files(groups, bucket, stem)
        with tempfile.TemporaryFile() as manifest:
            manifest.write(json.dumps({"entries": entries}, indent=2).encode())
            may_have_manifest = True
            bucket.upload(folder + MANIFEST, manifest)
    except BaseException:
        # An upload that fails may still have arrived, so it is not known which export's files the manifest names.
        if not (earlier and may_have_manifest):
            with suppress(LoadError):  # The next export that is whole deletes them too.
                _delete(bucket, set(bucket.files(folder)) - earlier)
        raise
    _delete(bucket, earlier - {folder + MANIFEST})
    notes = [f"{name}: {count:,} values were rounded to {USUAL_SCALE} places" for name, count in (+rounded).items()]
    return Export(bucket.url(folder + MANIFEST), rows, len(entries), notes)


def _delete(bucket: Bucket, keys: Iterable[str]) -> None:
    """Delete some files. A manifest goes first, so that it never names a file that is gone."""
    for key in sorted(keys, key=lambda key: not key.endswith(MANIFEST)):
        bucket.delete(key)


def _write_files(groups: Iterator[pa.Table], bucket: Bucket, stem: str) -> tuple[list[object], int]:
    """Upload the row groups in files of about `FILE_BYTES`, and return the manifest's entries and the row count."""
    entries, rows = list[object](), 0
    for number, first in zip(count(), groups):
        with tempfile.TemporaryFile() as file:
            # Every reader of Parquet knows Snappy.
            with pyarrow.parquet.ParquetWriter(file, first.schema, compression="snappy") as writer:
                for group in chain([first], groups):
                    writer.write_table(group)
                    rows += group.num_rows
                    if file.tell() >= FILE_BYTES:
                        break
            key, size = f"{stem}{number:05}.parquet", file.tell()
            bucket.upload(key, file)
        entries.append({"url": bucket.url(key), "mandatory": True, "meta": {"content_length": size}})
    return entries, rows


def _row_groups(database: PostgreSQL, table: str, rounded: Counter[str]) -> Iterator[pa.Table]:
    """Yield a table's rows in row groups. There is at least one, so that an empty table still has its columns.

    :param rounded: gets the count of each column's values that were rounded
    """
    with database.snapshot(Selection(table)) as snapshot:
        columns = [(each.name, arrow_type(each.sql)) for each in snapshot.columns]
        schema, buffered, has_yielded = pa.schema(columns), list[pa.RecordBatch](), False
        for batch in snapshot.read(Bounds()):
            arrays = [_convert_column(batch.columns[name].text, kind, table, name, rounded) for name, kind in columns]
            buffered.append(pa.record_batch(arrays, schema))
            if sum(each.nbytes for each in buffered) >= ROW_GROUP_BYTES:
                yield pa.Table.from_batches(buffered)
                buffered, has_yielded = [], True
        if sum(map(len, buffered)) or not has_yielded:
            yield pa.Table.from_batches(buffered, schema)


def _convert_column(text: pa.Array, kind: pa.DataType, table: str, name: str, rounded: Counter[str]) -> pa.Array:
    try:
        return from_text(text, kind, lambda values: rounded.update({name: values}))
    except pa.ArrowInvalid as error:
        problem = f"{table} has a value in {name} that Parquet cannot hold, such as infinity, NaN or too many digits"
        raise Refusal(f"{problem}; export a view that replaces it", str(error)) from None
