"""Feeds of files: each distinct delivery once, in the order in which they came."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.deliveries import Offer
from bookshop_ingest.common.errors import DiskFull, LoadError, NotFound, Outage, Refusal
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.mapping import Mapper
from bookshop_ingest.feeds.downloads import SMALL_BYTES
from bookshop_ingest.feeds.fetching import Fetcher
from bookshop_ingest.feeds.listing import Folder, Scope, group_in_folders
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.file_progress import OUTDATED_NOTE, FileProgress
from bookshop_ingest.load.history import Arrival, FileHistory
from bookshop_ingest.load.retrying import retry_rejects
from bookshop_ingest.load.run import Destination, FeedRun
from bookshop_ingest.load.silence import note_arrival
from bookshop_ingest.load.together import Together
from bookshop_ingest.postgres.ledger import feeds
from bookshop_ingest.postgres.ledger.deliveries import State
from bookshop_ingest.postgres.ledger.entries import Feed
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.stores import Store, StoredFile

log = logging.getLogger(__name__)

# A lone file's feed is its folder, above any folders that are dates.
_DATED_FOLDERS_AND_NAME = re.compile(r"(?:(?<=/)(?:\w+=)?\d[\d_T:.-]*/)*[^/]*$")
_MOST_ROUNDS = 3


def load_prefix(run: FeedRun, store: Store, prefix: str, *, pattern: str = "*", skip: Sequence[str] = ()) -> None:
    run.source = store.url(prefix)
    skipped = {skip} if isinstance(skip, str) else set(skip)
    scope = Scope(run.source, Pattern(pattern), store.url(""), skipped, (run.feed.location, run.feed.pattern))
    listing = {file.name: file for file in store.files(prefix).values()}
    matching = [file for name, file in listing.items() if scope.matches(name) and not scope.is_skipped(name)]
    files = [file for file in matching if scope.is_data(file.name)]
    if len(files) < len(matching):
        run.notes.append(f"Markers and temporary files passed over: {len(matching) - len(files):,}")
    if not files:
        run.notes.append(f"No file under {run.source} matches {pattern}")
    _FileFeed(run, store, scope, listing, is_listed=True).load(files)


def load_file(destination: Destination, conn_id: str, store: Store, key: str, *, pattern: str = "*") -> Receipt:
    """Load one file, unless it is loaded already."""
    if destination.options.snapshot == "folder":
        raise Refusal('snapshot="folder" takes a prefix, not one file; use BookshopFilesToWarehouseOperator')
    file = store.file(key)
    folder = _DATED_FOLDERS_AND_NAME.sub("", file.name, count=1)
    feed = Feed(conn_id, folder, selector=destination.options.selector)
    with FeedRun(destination, feed, file.name, is_whole=False).recorded() as run:
        _FileFeed(run, store, lone_scope(file, pattern, folder), {file.name: file}, is_listed=False).load([file])
    return run.receipt


def lone_scope(file: StoredFile, pattern: str, folder: str = "") -> Scope:
    """For a lone file, a pattern only supplies values. It may take in as many of the file's folders as it has."""
    names = file.name.split("/")
    base = "/".join(names[: max(len(names) - pattern.count("/") - 1, 0)]) + "/" if "/" in pattern else folder
    scope = Scope(base, Pattern(pattern))
    if not scope.pattern.matched_in(scope.rest(file.name)):
        raise Refusal(f"{file.name} does not match pattern={pattern!r}; correct the pattern")
    return scope


@dataclass
class _FileFeed:
    """
    :param listing: all that the store was seen to hold, by name
    :param is_listed: the listing is of all that lies under the scope's base
    """

    run: FeedRun
    store: Store
    scope: Scope
    listing: Mapping[str, StoredFile]
    is_listed: bool
    _offers: dict[str, Offer] = field(default_factory=dict)
    _settles_at: dict[str, datetime | None] = field(default_factory=dict)
    _problems: list[LoadError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._mapper = Mapper(self.run.table, self.run.options)
        self._fetcher = Fetcher(self.scope, self._mapper.context(), self.run.options)
        covers = self.scope.covers if self.is_listed else lambda name: name.startswith(self.run.feed.location)
        self._history = FileHistory(self.run, self._still_holds, covers)

    def load(self, files: Sequence[StoredFile]) -> None:
        newest = max((file.modified for file in files), default=None)
        with self._fetcher:
            self._offer(files)
            self._drop_set_aside()
            for _ in range(_MOST_ROUNDS):
                looks_before, self._problems = self.run.closer_looks, []
                self._load_snapshot() if self.run.options.snapshot else self._load_in_order()
                if retry_rejects(self.run, self._history):
                    self._problems = []
                    self._load_in_order()
                # Otherwise the table was changed during the run, and files that were passed by may be needed.
                if self.run.closer_looks == looks_before:
                    break
            else:
                raise Outage(f"{self.run.table.name} keeps changing under its loads; look for another writer")
        try:
            if self.is_listed:
                self._history.refuse_missing(self.scope.is_skipped)
        except Refusal as refusal:
            self._problems.append(refusal)
        if self._problems:
            with suppress(Refusal):  # A refused file is the more pressing news.
                note_arrival(self.run, newest)
            raise _as_one(self._problems) if self.is_listed else self._problems[0]
        note_arrival(self.run, newest)

    def _offer(self, files: Sequence[StoredFile]) -> None:
        if self.run.options.snapshot != "folder":
            self._offers = {
                file.name: self._fetcher.offer(file.name, [file]) for file in files if self._is_still([file])
            }
            return
        for folder in self._whole_folders(group_in_folders(files, self.listing, self._mapper.column_for)):
            if not self._is_still(folder.files):
                continue
            self._offers[folder.name] = self._fetcher.offer(folder.name, folder.files)
            self._settles_at[folder.name] = folder.settles_at

    def _drop_set_aside(self) -> None:
        for verdict in self.run.verdicts:
            if verdict.is_set_aside and (offer := self._offers.get(verdict.source)) and offer.etag == verdict.etag:
                self.run.notes.append(f"{offer.name} was set aside, and is passed over")
                del self._offers[offer.name]

    def _is_still(self, files: Sequence[StoredFile]) -> bool:
        growing = [file.name for file in files if file.may_be_growing]
        self.run.notes += [f"{name} changed in the last minute, and waits for the next run" for name in growing]
        return not growing

    def _whole_folders(self, folders: Sequence[Folder]) -> Sequence[Folder]:
        if not self.run.known.has_markers:
            if not any(folder.has_marker for folder in folders):
                return folders
            with self.run.warehouse.connect() as connection:
                feeds.note_markers(connection, self.run.known.feed_id)
        self.run.notes += [f"{folder.name} waits for its _SUCCESS" for folder in folders if not folder.has_marker][-3:]
        return [folder for folder in folders if folder.has_marker]

    def _load_in_order(self) -> None:
        arrivals = self._history.sort(list(self._offers.values()))
        wanted = [arrival.offer.name for arrival in arrivals if self._history.needs_load(arrival)]
        self._fetcher.expect(wanted)
        options = self.run.options
        may_share = len(wanted) > 1 and not (options.children or options.deleted_path or self.run.table.has_triggers)
        together, done = Together(self._history, self._load), len(self._offers)
        for arrival in arrivals:
            if may_share and arrival.delivery is None and arrival.offer.size <= SMALL_BYTES:
                done -= 1
                together.add(arrival, partial(self._source, arrival.offer.name))
                continue
            together.finish()
            # This is asked only now, as the load of an older file may have made this one due.
            if self._history.needs_load(arrival):
                done -= 1
                self._load(arrival)
        together.finish()
        self._note_done(done)

    def _source(self, name: str) -> Source:
        return self._fetcher.fetch(name).source

    def _load_snapshot(self) -> None:
        tried: set[str] = set()
        # If the newest turns out to be a copy of an old one, the one before it is the newest after all.
        while arrivals := self._history.sort(list(self._offers.values())):
            *older, newest = arrivals
            if newest.offer.name in tried or not self._history.needs_load(newest):
                break
            tried.add(newest.offer.name)
            rival = older[-1] if older and not older[-1].delivery and self.run.options.snapshot is True else None
            self._load(newest, partial(self._stage_aside, rival.offer) if rival else None)
            if self._problems:
                return
        if not arrivals:
            return
        if older:
            self.run.notes.append(f"Older snapshots passed over: {len(older):,}")
        if newest.delivery:
            self._history.pass_over(older)
            if newest.delivery.state == State.PASSED:
                self.run.notes.append(OUTDATED_NOTE)
            elif not tried:
                self._note_done(1)

    def _note_done(self, count: int) -> None:
        if count:
            self.run.notes.append(f"Files already loaded: {count:,}" if self.is_listed else "Already loaded")

    def _load(self, arrival: Arrival, stage_rival: Callable[[str], str | None] | None = None) -> None:
        name, receipts_before = arrival.offer.name, len(self.run.receipts)
        self._history.coming.discard(arrival.delivery.delivery_id if arrival.delivery else 0)
        load = Load(self.run, name, arrival.offer.etag)
        load.arrived_at = arrival.arrived_at
        try:
            with load.failures_recorded():
                source = self._source(name)
                progress = FileProgress(self._history, arrival, load.context, stage_rival, self._settles_at.get(name))
                load.load(source, progress)
        except (Refusal, DiskFull) as problem:
            self._problems.append(problem)
        if len(self._offers) > 1:
            for outcome in self.run.receipts[receipts_before:] or self._problems[-1:]:
                log.info("%s", outcome)

    def _stage_aside(self, offer: Offer, stage: str) -> str | None:
        """An older file that cannot be read is no part of this snapshot, and must not hold it up."""
        with self._fetcher.aside(offer.name) as fetcher, self.run.warehouse.connect() as connection:
            try:
                Load(self.run, offer.name).stage_aside(connection, fetcher.fetch(offer.name).source, stage)
            except Refusal:
                return None
        return offer.name

    def _still_holds(self, name: str, etag: str) -> bool:
        if seen := self._offers.get(name) or self.listing.get(name):
            return seen.etag == etag
        if self.store.key(name) is None:
            return True  # It lies in another store, so it cannot be seen to have gone.
        if self.is_listed and name.startswith(self.scope.base) and not name.endswith("/"):
            return False
        return is_stored(self.store, name, etag)


def _as_one(problems: Sequence[LoadError]) -> LoadError:
    """A full disk comes first, since a retry may get past it."""
    first, *others = sorted(problems, key=lambda problem: isinstance(problem, Refusal))
    more = f" ({len(others)} more refused)" if others else ""
    advice = ["A refused file fails this task until it is replaced, removed, listed in skip=, or set aside"]
    advice += [f"`accept {first.load_id} --skip` sets the first one aside"] * bool(first.load_id)
    kind = Refusal if isinstance(first, Refusal) else Outage
    error = kind(first.headline + more, *first.details, *map(str, others[:20]), *advice * (kind is Refusal))
    error.load_id = first.load_id
    return error


def is_stored(store: Store, name: str, etag: str) -> bool:
    """Whether a file is there with this ETag, or a snapshot's folder at all."""
    try:
        found = store.files(store.key(name) or name).values()
    except NotFound:
        return False
    return any(name.endswith("/") or (file.name, file.etag) == (name, etag) for file in found)
