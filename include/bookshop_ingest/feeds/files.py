"""Loads from files: each new one once, in the order in which they came."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from functools import partial

from bookshop_ingest.batches import FileOrigin, Source
from bookshop_ingest.errors import Refusal
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.file_rules import in_feed
from bookshop_ingest.postgres.catalogue import is_empty
from bookshop_ingest.postgres.database import translated_errors
from bookshop_ingest.postgres.ledger import loads as ledger
from bookshop_ingest.receipt import Receipt, combine
from bookshop_ingest.sources.files.formats import read_file
from bookshop_ingest.sources.files.stores import Bucket, StoredFile, digest

log = logging.getLogger(__name__)

# A lone file's feed is its folder, above any folders that are dates.
_DATED_FOLDERS_AND_NAME = re.compile(r"(?:(?<=/)(?:\w+=)?\d[\d_T:.-]*/)*[^/]*$")


class FilesRefused(Refusal):
    """Some files were refused. `receipt` counts those that loaded."""

    def __init__(self, refusals: Sequence[Refusal], receipt: Receipt) -> None:
        first, *others = refusals
        more = f" ({len(others)} more refused)" if others else ""
        super().__init__(
            first.headline + more,
            *first.details,
            *(str(other) for other in others[:20]),
            "A refused file fails this task until it is replaced, removed or listed in skip=.",
        )
        self.load_id = first.load_id
        self.receipt = receipt


def load_prefix(
    destination: Destination, bucket: Bucket, prefix: str, *, pattern: str = "*", skip: Sequence[str] = ()
) -> Receipt:
    feed = bucket.url(prefix)
    skip = [skip] if isinstance(skip, str) else skip
    files = sorted(
        (
            file
            for key, file in bucket.files(prefix).items()
            if in_feed(file.name, feed, pattern)
            and not {file.name, key, key.removeprefix(prefix).lstrip("/"), key.rpartition("/")[2]}.intersection(skip)
        ),
        key=lambda file: (file.modified, file.name),
    )
    notes = [] if files else [f"No file under {feed} matches {pattern}"]
    if destination.options.snapshot and len(files) > 1:
        notes.append(f"Older snapshots passed over: {len(files) - 1:,}")
        files = files[-1:]

    receipts, refusals = [], []
    with destination.warehouse.connect():
        new = _new_files(destination, files)
        if len(new) < len(files):
            notes.append(f"Files already loaded: {len(files) - len(new):,}")
        for position, file in enumerate(new, 1):
            later = [each.name for each in new[position:]] if destination.options.reload else []
            try:
                receipts.append(_load(destination, file, feed, pattern, reloading=later))
                log.info("%s", receipts[-1])
            except Refusal as refusal:
                refusals.append(refusal)
                log.error("%s", refusal)
        receipt = combine(receipts, table=destination.prepare().name, source=feed, notes=notes)
    if refusals:
        raise FilesRefused(refusals, receipt)
    return receipt


def load_file(destination: Destination, file: StoredFile, *, dry_run: bool = False) -> Receipt:
    """A dry run does all that a load does, and then rolls it back."""
    with destination.warehouse.connect() as connection:
        if dry_run:
            with translated_errors(file.name), connection.transaction(force_rollback=True):
                return _load_if_new(destination, file, dry_run=True)
        return _load_if_new(destination, file, dry_run=False)


def _load_if_new(destination: Destination, file: StoredFile, *, dry_run: bool) -> Receipt:
    if not _new_files(destination, [file]):
        return Receipt(table=destination.prepare().name, source=file.name, notes=("Already loaded",))
    return _load(destination, file, _DATED_FOLDERS_AND_NAME.sub("", file.name, count=1), "*", dry_run=dry_run)


def _new_files(destination: Destination, files: list[StoredFile]) -> list[StoredFile]:
    table = destination.prepare()
    with destination.warehouse.connect() as connection, translated_errors(table.name):
        if destination.options.reload or is_empty(connection, table):
            return files
        etags = ledger.loaded_etags(connection, table.name, [file.name for file in files])
    return [file for file in files if etags.get(file.name) != file.etag]


def _load(
    destination: Destination,
    file: StoredFile,
    feed: str,
    pattern: str,
    *,
    reloading: Sequence[str] = (),
    dry_run: bool = False,
) -> Receipt:
    load = destination.begin(file.name, dry_run=dry_run)
    with load.failures_recorded(), file.open() as content:
        origin = FileOrigin(
            etag=file.etag,
            modified=file.modified,
            digest=partial(digest, content),
            feed=feed,
            pattern=pattern,
            reloading=reloading,
        )
        read = partial(read_file, content, source=file.name, options=destination.options)
        return load.run(Source(file.name, read, origin))
