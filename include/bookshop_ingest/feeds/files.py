"""Feeds of files: list the store, plan against the log of deliveries, and carry out the plan."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, islice
from zoneinfo import ZoneInfo

from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import LoadError, NotFound, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.mapping import Mapper
from bookshop_ingest.feeds.downloads import MOST_FILES
from bookshop_ingest.feeds.fetching import Fetcher
from bookshop_ingest.feeds.listing import Folder, Scope, group_in_folders
from bookshop_ingest.feeds.naming import read_name
from bookshop_ingest.feeds.plan_runner import PlanRunner, StepResult
from bookshop_ingest.feeds.retrying import retry_rejects
from bookshop_ingest.feeds.silence import note_arrival
from bookshop_ingest.ledger import feeds
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.recording import record_failure_afterwards
from bookshop_ingest.load.report import RunReport
from bookshop_ingest.load.run import FeedRun, open_run
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.planning.facts import Delivery, DeliveryLog, LastSeenAtPath, ListedFile, Listing
from bookshop_ingest.planning.identity import Matcher
from bookshop_ingest.planning.order import own_date
from bookshop_ingest.planning.planner import plan
from bookshop_ingest.planning.steps import Action, RunPlan, Skip, Step
from bookshop_ingest.postgres.database import translated_errors
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.stores import Store, StoredFile

log = logging.getLogger(__name__)

# A lone file's feed is its folder, above any folders that are dates.
_DATED_FOLDERS_AND_NAME = re.compile(r"(?:(?<=/)(?:\w+=)?\d[\d_T:.-]*/)*[^/]*$")
# Files share a transaction up to this size, beyond which a commit costs nothing beside them.
_BYTES_TOGETHER = 2 * MIB
# Snapshots that are passed over are read this far, so that each is known if it is packed afresh or moved.
_PASSED_OVER_FILES_READ = 10
_PASSED_OVER_BYTES_READ = 256 * MIB


def load_prefix(run: FeedRun, store: Store, prefix: str, *, pattern: str = "*", skip: Sequence[str] = ()) -> None:
    """Load the files under a prefix that the table does not have yet."""
    skipped = {skip} if isinstance(skip, str) else set(skip)
    scope = Scope(store.url(prefix), Pattern(pattern), store.url(""), skipped, (run.feed.location, run.feed.pattern))
    run.report.note_listing(scope.base, scope.looks_at)
    stored = {file.name: file for file in store.files(prefix).values()}
    matching = [file for name, file in stored.items() if scope.matches(name) and not scope.is_skipped(name)]
    files = [file for file in matching if scope.is_data(file.name)]
    if len(files) < len(matching):
        run.report.note(f"Markers and temporary files passed over: {len(matching) - len(files):,}")
    if not files:
        run.report.note(f"No file under {run.source} matches {pattern}")
    _FileFeed(run, store, scope, stored, is_listed=True).load(files)


def load_file(destination: Destination, conn_id: str, store: Store, key: str, *, pattern: str = "*") -> Receipt:
    """Load one file, unless it is loaded already."""
    if destination.options.snapshot == "folder":
        raise Refusal('snapshot="folder" takes a prefix, not one file; use BookshopFilesToWarehouseOperator')
    file = store.file(key)
    folder = _DATED_FOLDERS_AND_NAME.sub("", file.name, count=1)
    feed = Feed(conn_id, folder, selector=destination.options.selector)
    with open_run(destination, feed, RunReport(file.name), is_one_off=True) as run:
        _FileFeed(run, store, lone_scope(file, pattern, folder), {file.name: file}, is_listed=False).load([file])
    return run.report.receipt


def lone_scope(file: StoredFile, pattern: str, folder: str = "") -> Scope:
    """The scope of a single file. Its pattern only supplies values, and may reach into the file's folders."""
    names = file.name.split("/")
    base = "/".join(names[: max(len(names) - pattern.count("/") - 1, 0)]) + "/" if "/" in pattern else folder
    scope = Scope(base, Pattern(pattern))
    if not scope.pattern.matched_in(scope.rest(file.name)):
        raise Refusal(f"{file.name} does not match pattern={pattern!r}; correct the pattern")
    return scope


@dataclass
class _FileFeed:
    """One run over some files: it plans, carries out the plan, and reports.

    :param stored: all that the store was seen to hold, by name
    :param is_listed: that is all that lies under the scope's base
    """

    run: FeedRun
    store: Store
    scope: Scope
    stored: Mapping[str, StoredFile]
    is_listed: bool
    _listed_files: dict[str, ListedFile] = field(default_factory=dict)
    _contents: dict[str, Content | None] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)
    _refused: set[str] = field(default_factory=set)
    _problems: list[LoadError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._mapper = Mapper(self.run.table, self.run.options)
        self._fetcher = Fetcher(self.scope, self._mapper.context(), self.run.options)
        zone, year_may_lead = ZoneInfo(self.run.options.timezone), self.run.options.date_order == "ymd"
        self._read_name = cache(
            partial(read_name, written_prefix=self.run.feed.location, zone=zone, year_may_lead=year_may_lead)
        )
        self._revision_when_listed = self.run.lock.revision_as_left

    def load(self, files: Sequence[StoredFile]) -> None:
        with self._fetcher:
            self._offer(files)
            self._take_all_steps()
        # What has just refused a file may be the very options by which its rejects would return.
        if self.is_listed or not self._problems:
            retry_rejects(self.run, self._would_read, leaving=self._refused)
        newest = max((file.modified for file in files), default=None)
        if self._problems:
            with suppress(Refusal):  # A refused file is the more pressing news.
                note_arrival(self.run, newest)
            raise _as_one(self._problems) if self.is_listed else self._problems[0]
        note_arrival(self.run, newest)

    def _take_all_steps(self) -> None:
        """Take the plan's steps, a few in each transaction, and plan afresh if another run has come between."""
        runner: PlanRunner | None = None
        while runner is None or runner.waiting or runner.is_outdated:
            steps: list[Step] = []
            with self._failure_recorded(steps), self.run.lock.held() as locked:
                if runner is None or runner.is_outdated:
                    made = self._plan(locked)
                    runner = PlanRunner(self.run, locked, made, self._fetcher, self._is_own, self._taken)
                    self._fetcher.expect(
                        step.listed_file.name
                        for step in runner.waiting
                        if step.listed_file and step.action is Action.LOAD
                    )
                steps += _next_few(runner.waiting)
                results = runner.take(locked, steps)
            self._taken |= runner.held_back
            self._report(results)
        self._record_unloaded(runner)
        self._note_skipped(runner.plan)

    # What the store has.

    def _offer(self, files: Sequence[StoredFile]) -> None:
        if self.run.options.snapshot != "folder":
            self._listed_files = {file.name: self._fetcher.listed_file(file.name, [file]) for file in files}
            return
        folders = group_in_folders(files, self.stored, self._mapper.column_for)
        awaits_markers = self._awaits_markers(folders)
        for folder in folders:
            listed_file = self._fetcher.listed_file(folder.name, folder.files, folder.settles_at)
            is_unmarked = awaits_markers and not folder.has_marker
            self._listed_files[folder.name] = (
                replace(listed_file, unready="waits for its _SUCCESS") if is_unmarked else listed_file
            )

    def _awaits_markers(self, folders: Sequence[Folder]) -> bool:
        """Whether folders must wait for their `_SUCCESS`, which they must once the feed has had one."""
        has_had_markers = self.run.entry.known_feed.has_markers
        if not has_had_markers and any(folder.has_marker for folder in folders):
            with self.run.warehouse.connect() as connection:
                feeds.note_markers(connection, self.run.feed_id)
            return True
        return has_had_markers

    def _covers(self, name: str) -> bool:
        return self.scope.covers(name) if self.is_listed else name.startswith(self.run.feed.location)

    def _is_own(self, delivery: Delivery) -> bool:
        """Whether this feed brought a delivery, or would have if it had always been as it is now."""
        selector = self.run.options.selector
        is_other_part = bool(selector and delivery.selector and delivery.selector != selector)
        return delivery.feed_id == self.run.feed_id or (self._covers(delivery.name) and not is_other_part)

    def _would_read(self, rejecting: LoadWithRejects) -> bool:
        return (
            self.is_listed and self.scope.covers(rejecting.source) and rejecting.selector == self.run.options.selector
        )

    def _would_list(self, name: str) -> bool:
        """Whether a name is absent from the listing although the listing would show it."""
        is_in_scope = name.startswith(self.scope.base) if name.endswith("/") else self.scope.matches(name)
        return self.is_listed and is_in_scope and name not in self.stored

    def _is_missed(self, delivery: Delivery) -> bool:
        """Whether this feed is the one to load a delivery again, and so must fail if its file is gone."""
        is_own = delivery.feed_id == self.run.feed_id or self.scope.covers(delivery.name)
        is_wanted = delivery.selector in (None, self.run.options.selector) and not self.scope.is_skipped(delivery.name)
        return self.is_listed and is_own and is_wanted

    def _still_holds(self, name: str, etag: str) -> bool:
        if seen := self.stored.get(name):
            return seen.etag == etag
        if self.store.key(name) is None:
            return True  # It lies in another store, so it cannot be seen to have gone.
        return not self._would_list(name) and _is_stored(self.store, name, etag)

    # Planning.

    def _plan(self, locked: LockedTable) -> RunPlan:
        """Put to the store the questions that planning has, and record the moves that it finds."""
        run, selector = self.run, self.run.options.selector
        ledger = Deliveries(locked.connection, locked.table_id)
        delivery_log = replace(
            ledger.delivery_log(selector),
            states_after=locked.row_history.record.after_delivery if locked.row_history else None,
        )
        if locked.state.revision != self._revision_when_listed:
            self._drop_outdated_files(delivery_log)
        listing = Listing(
            list(self._listed_files.values()),
            self._read_name,
            is_own=self._is_own,
            replaces_rows=bool(locked.table.key or run.options.period),
            would_list=self._would_list,
            is_missed=self._is_missed,
            child_tables=locked.facts.children_emptied_after,
        )
        listing = replace(listing, contents=self._read(Matcher(listing, delivery_log, run.options).names_to_read()))
        sought = Matcher(listing, delivery_log, run.options).names_to_look_for(
            with_last_loaded=run.options.reload and bool(run.options.snapshot)
        )
        listing = replace(listing, vacated={name for name, etag in sought.items() if not self._still_holds(name, etag)})

        made = plan(listing, delivery_log, run.options)
        # A snapshot that is asked about for its old date may be a mere copy, which only its content can show.
        if unread := [
            step.name
            for step in made.steps
            if step.question in (Question.BEFORE_HISTORY, Question.OLD_DATE) and step.name not in self._contents
        ]:
            made = plan(replace(listing, contents=self._read(unread)), delivery_log, run.options)
        ledger.save_paths(made.known_paths)
        ledger.save_dates(made.redated)
        if made.given_up:
            ledger.set_due([each.delivery_id or 0 for each in made.given_up], None)
            run.report.note(f"Files whose rows are lost, and which do not load again: {len(made.given_up):,}")
        return made

    def _drop_outdated_files(self, delivery_log: DeliveryLog) -> None:
        """Drop the files under whose names another run has loaded newer content since this one listed them."""
        for last_seen in delivery_log.known_paths:
            listed_file, held = self._listed_files.get(last_seen.name), delivery_log.deliveries[last_seen.delivery_id]
            if (
                listed_file
                and listed_file.etag != last_seen.etag
                and held.name == listed_file.name
                and held.arrived_at > listed_file.modified
            ):
                del self._listed_files[listed_file.name]

    def _read(self, names: Sequence[str]) -> dict[str, Content]:
        """Read these files too, and return the contents of all that could be read so far."""
        names = [name for name in names if name not in self._contents]
        self._fetcher.expect(names)
        for name in names:
            self._contents[name] = self._fetcher.readable_content(name)
        return {name: content for name, content in self._contents.items() if content}

    def _record_unloaded(self, runner: PlanRunner) -> None:
        """Record the new files that wait for their day, and the snapshots that a newer one has made needless."""
        new = [
            step
            for step in reversed(runner.plan.steps)
            if not step.delivery.delivery_id
            and (step.waits_for_its_day or (step.action is Action.SKIP and not self._problems))
        ]
        if not new:
            return
        sizes = accumulate(step.listed_file.size if step.listed_file else 0 for step in new)
        read = [
            step
            for step, size in zip(new[:_PASSED_OVER_FILES_READ], sizes, strict=False)
            if size <= _PASSED_OVER_BYTES_READ
        ]
        contents = {step.name: self._fetcher.readable_content(step.name) for step in read}
        with self.run.lock.held() as locked:
            ledger = Deliveries(locked.connection, locked.table_id)
            # If another run has come between, it has seen the same files.
            for step, delivery_id in () if runner.is_outdated else zip(new, ledger.reserve_ids(len(new)), strict=True):
                delivery = replace(step.delivery, delivery_id=delivery_id, feed_id=self.run.feed_id)
                ledger.save(delivery, contents.get(step.name), has_loaded=False)
                ledger.save_paths(
                    [LastSeenAtPath(step.name, self.run.options.selector, delivery.etag or "", delivery_id)]
                )

    # Reporting.

    def _report(self, results: Sequence[StepResult]) -> None:
        """Take note of the results of steps that have been committed, and raise an error that ends the run."""
        for result in results:
            if result.receipt:
                self.run.report.add(result.receipt)
            if result.error:
                self._problems.append(result.error)
                self._refused.add(result.step.name)
            # A new plan would have it again only if it was refused, waits, or is being reloaded.
            if not result.receipt or self.run.options.reload:
                self._taken.add(result.step.name)
            if len(self._listed_files) > 1 and (outcome := result.receipt or result.error):
                log.info("%s", outcome)
            if result.error and not result.error.spares_other_files:
                raise result.error

    @contextmanager
    def _failure_recorded(self, steps: Sequence[Step]) -> Iterator[None]:
        """Record a failure of the transaction itself, which rolls back all its loads."""
        try:
            with translated_errors(self.run.tables.name):
                yield
        except LoadError as error:
            if steps:
                with Reader(self.run, steps[0].name) as reader:
                    record_failure_afterwards(self.run, reader, error)
            raise

    def _note_skipped(self, made: RunPlan) -> None:
        report = self.run.report
        report.note(*[step.reason for step in made.steps if step.action is Action.WAIT][-10:])
        early = [step for step in made.steps if step.action is Action.WAIT and step.waits_for_its_day]
        report.note_waiting_files({step.name: str(own_date(step.delivery)) for step in early})
        loaded_now = {receipt.source for receipt in report.receipts}
        skipped = [step for step in made.steps if step.action is Action.SKIP and step.name not in loaded_now]
        report.note(*(step.reason for step in skipped if step.reason))
        for skip, count in Counter(step.skip for step in skipped if step.skip and not step.reason).items():
            if skip is not Skip.ALREADY_LOADED:
                report.note(f"{skip.value}: {count:,}")
            elif not report.receipts:  # It is only worth saying as the reason why nothing has loaded.
                report.note(f"{skip.value}: {count:,}" if self.is_listed else "Already loaded")


def _next_few(steps: Iterable[Step]) -> list[Step]:
    """The steps that are to share a transaction."""
    chosen, size = list[Step](), 0
    for step in islice(steps, MOST_FILES):
        if (size := size + (step.listed_file.size if step.listed_file else 0)) > _BYTES_TOGETHER and chosen:
            break
        chosen.append(step)
    return chosen


def _as_one(problems: Sequence[LoadError]) -> LoadError:
    """One error for all of a run's problems. A full disk leads, since a retry may get past it."""
    first, *others = sorted(problems, key=lambda problem: isinstance(problem, Refusal))
    more = f" ({len(others)} more refused)" if others else ""
    details = [*first.details, *map(str, others[:20])]
    if isinstance(first, Refusal):
        details.append("A refused file fails this task until it is replaced, removed, listed in skip=, or set aside")
        if first.load_id:
            details.append(f"`accept {first.load_id} --skip` sets the first one aside")
    first.reword(first.headline + more, details)
    return first


def _is_stored(store: Store, name: str, etag: str) -> bool:
    """Whether a file is there with this ETag, or a snapshot's folder at all."""
    try:
        found = store.files(store.key(name) or name).values()
    except NotFound:
        return False
    return any(name.endswith("/") or (file.name, file.etag) == (name, etag) for file in found)
