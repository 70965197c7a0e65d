"""The rows of the overview: each load that Airflow has, with what the ledger knows of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from bookshop_ingest.inspection import MIRROR, FeedStatus
from bookshop_plugins.page.declared_loads import DeclaredLoad, TaskKey
from bookshop_plugins.page.red_tasks import RedTask, TaskOutcomes


class State(StrEnum):
    """The ledger's states, and those that only Airflow can tell. The most pressing comes first."""

    REFUSED = "refused"
    FAILING = "failing"
    LATE = "late"
    RED_DOWNSTREAM = "red downstream"
    PAUSED = "paused"
    WAITING = "waiting"
    SET_ASIDE = "set aside"
    NOT_RUN_YET = "not run yet"
    SUCCEEDED = "succeeded"
    HEALTHY = "healthy"
    RETIRED = "retired"


_TROUBLES = (State.REFUSED, State.FAILING, State.LATE, State.RED_DOWNSTREAM)
_URGENCY = {state: place for place, state in enumerate(State)}


@dataclass(frozen=True)
class Alarm:
    """Something that Airflow knows of a load, and that the ledger does not show.

    :param task: the red task to link to. Without one, the alarm is about the load's DAG.
    """

    state: State
    text: str
    task: RedTask | None = None


@dataclass(frozen=True)
class RunInLedger:
    """What the ledger has of one feed in a red task's try. A mirror's try has one for each table.

    :param error: None if the run has succeeded, or never ended
    :param has_open_problem: with `had_problem` and `is_set_aside`, what has become of its refused or failed loads
    """

    feed_run_id: int
    feed_id: int
    error: str | None = None
    had_problem: bool = False
    has_open_problem: bool = False
    is_set_aside: bool = False


@dataclass
class FeedRow:
    """One feed, of which Airflow, the ledger or both know.

    :param tables: for a mirror, a row for each of its tables
    :param has_succeeded: though the ledger has nothing of it, as when it loads another warehouse
    """

    load: DeclaredLoad | None
    status: FeedStatus | None
    alarms: list[Alarm] = field(default_factory=list)
    tables: Sequence[FeedRow] = ()
    has_succeeded: bool = False

    @property
    def state(self) -> State:
        states = [*(alarm.state for alarm in self.alarms), *(table.state for table in self.tables)]
        if self.status:
            states.append(State(self.status.state))
        elif not self.tables:
            states.append(State.SUCCEEDED if self.has_succeeded else State.NOT_RUN_YET)
        return min(states, key=_URGENCY.__getitem__)

    @property
    def needs_attention(self) -> bool:
        """Whether it is in trouble, or is missing runs. A paused DAG that has no schedule misses none."""
        return self.state in _TROUBLES or bool(self.load and self.load.is_paused and self.load.is_scheduled)

    @property
    def is_dormant(self) -> bool:
        """Whether it runs only when it is triggered, and has neither loaded nor failed."""
        is_unused = not (self.status or self.tables or self.has_succeeded or self.needs_attention)
        return is_unused and not (self.load and self.load.is_scheduled)

    @property
    def urgency(self) -> tuple[bool, int, bool]:
        """What to sort by, to have the feeds that need attention first."""
        return not self.needs_attention, _URGENCY[self.state], not (self.status and self.status.open_rejects)


def red_instances(load: DeclaredLoad, outcomes: TaskOutcomes) -> list[RedTask]:
    return outcomes.still_red(load.key, load.work, load.defaults)


def feed_rows(
    loads: Sequence[DeclaredLoad],
    outcomes: TaskOutcomes,
    statuses: Sequence[FeedStatus],
    runs: Mapping[RedTask, Sequence[RunInLedger]],
) -> list[FeedRow]:
    """At least one row for each load, and one for each feed that only the ledger has.

    :param runs: what the ledger has of the loads' red instances
    """
    keys = {load.key for load in loads}
    by_task: dict[TaskKey | None, list[FeedStatus]] = defaultdict(list)
    for status in statuses:
        key = task_of(status)
        by_task[key if key in keys and not status.is_retired else None].append(status)
    rows = []
    for load in loads:
        own = by_task[load.key] or _take_moved(load, by_task[None])
        rows += _rows_of(load, own, outcomes, runs)
    return [*rows, *(FeedRow(None, status) for status in by_task[None])]


def task_of(status: FeedStatus) -> TaskKey | None:
    return TaskKey(status.last_task["dag_id"], status.last_task["task_id"]) if status.last_task else None


def with_mirrors_folded(rows: Sequence[FeedRow]) -> list[FeedRow]:
    """These rows with one for each mirror in place of its tables', and those that need attention first."""
    folded, mirrors = [], defaultdict[object, list[FeedRow]](list)
    for row in sorted(rows, key=lambda row: row.urgency):
        if row.status and row.status.selector == MIRROR:
            mirrors[row.load.key if row.load else row.status.table.partition(".")[0]].append(row)
        else:
            folded.append(row)
    for tables in mirrors.values():
        alarms = list(dict.fromkeys(alarm for table in tables for alarm in table.alarms))
        folded.append(FeedRow(tables[0].load, None, alarms, tables))
    return sorted(folded, key=lambda row: row.urgency)


def _take_moved(load: DeclaredLoad, without_task: list[FeedStatus]) -> list[FeedStatus]:
    """Take out of a list the feeds whose task has moved to this load's DAG, where it has yet to run."""
    moved = [
        status
        for status in without_task
        if status.is_retired and (key := task_of(status)) and key != load.key and key.task_id == load.key.task_id
        if status.selector == MIRROR or load.table in (status.table, status.table.removeprefix("public."))
    ]
    for status in moved:
        without_task.remove(status)
    return [replace(status, is_retired=False) for status in moved]


def _rows_of(
    load: DeclaredLoad, own: Sequence[FeedStatus], outcomes: TaskOutcomes, runs: Mapping[RedTask, Sequence[RunInLedger]]
) -> list[FeedRow]:
    rows = [FeedRow(load, status) for status in own] or [FeedRow(load, None)]
    for red in red_instances(load, outcomes):
        own_runs = runs.get(red, ())
        alarm = _blocked(load, red, outcomes) if red.is_blocked else _failed(red, own_runs, rows)
        if not alarm:
            continue
        if not (concerned := _concerned(rows, red, {run.feed_id for run in own_runs})):
            rows += (concerned := [FeedRow(load, None)])
        for row in concerned:
            row.alarms.append(alarm)
    around = list(_alarms_around(load, outcomes))
    for row in rows:
        # A wait that has failed is found twice, if it has blocked its load.
        row.alarms = sorted(dict.fromkeys([*row.alarms, *around]), key=lambda alarm: _URGENCY[alarm.state])
    return rows


def _concerned(rows: Sequence[FeedRow], red: RedTask, feed_ids: Collection[int]) -> list[FeedRow]:
    """Those of a load's rows that a red instance is about. A mapped task may have a feed for each instance."""
    if red.map_index < 0:
        return list(rows)
    known = [(row, row.status) for row in rows if row.status]
    if feed_ids:
        return [row for row, status in known if status.feed_id in feed_ids] if known else list(rows)
    if len({status.feed_id for _, status in known}) <= 1:
        return list(rows)
    return [row for row, status in known if status.last_task and status.last_task["map_index"] == red.map_index]


def _failed(red: RedTask, runs: Sequence[RunInLedger], rows: Sequence[FeedRow]) -> Alarm | None:
    """The alarm for a load that has failed, unless the ledger shows that failure, or proves it to be over."""
    if not (failed := [run for run in runs if run.error]):
        text = "Its task was killed or marked. Clear it." if runs else "Its task has failed. Its log has the cause."
        return Alarm(State.FAILING, text, red)
    if any(_shows(row.status, run) for row in rows if row.status for run in failed):
        return None
    is_settled = all(run.had_problem and not run.has_open_problem for run in failed)
    if is_settled and red.has_succeeded_since:
        return None
    if is_settled and all(run.is_set_aside for run in failed):
        return Alarm(State.SET_ASIDE, "What its task could not load has been set aside.", red)
    if is_settled:
        return Alarm(State.FAILING, "Its problem is over, but its task is still red. Clear it.", red)
    return Alarm(State.FAILING, str(failed[0].error), red)


def _shows(status: FeedStatus, run: RunInLedger) -> bool:
    """Whether a feed's state in the ledger already tells of a run's failure."""
    if status.feed_run_id == run.feed_run_id:
        return status.needs_attention or State(status.state) is State.SET_ASIDE
    return status.feed_id == run.feed_id and run.has_open_problem and status.needs_attention


def _blocked(load: DeclaredLoad, red: RedTask, outcomes: TaskOutcomes) -> Alarm:
    cause = outcomes.failed_before(red, load.upstream)
    if cause and cause.key in load.waits:
        return _late(cause)
    return Alarm(State.FAILING, "Its task did not run, as one before it failed.", cause or red)


def _late(wait: RedTask) -> Alarm:
    return Alarm(State.LATE, "The wait for its file has failed.", wait)


def _alarms_around(load: DeclaredLoad, outcomes: TaskOutcomes) -> Iterator[Alarm]:
    """What keeps a load from running, and what has failed on its rows."""
    if load.fault:
        yield Alarm(State.FAILING, load.fault)
    if load.is_broken:
        yield Alarm(State.FAILING, "It cannot run, as its DAG's file has an import error.")
    if load.lacks_pool:
        yield Alarm(State.FAILING, f"It cannot start, as Airflow has no pool {load.pool}.")
    if load.is_paused:
        yield Alarm(State.PAUSED, "Its DAG is paused.")
    for wait in sorted(load.waits):
        yield from map(_late, outcomes.still_failed(wait))
    for reader in sorted(load.readers):
        for red in outcomes.still_failed(reader):
            yield Alarm(State.RED_DOWNSTREAM, "A check or a model that comes after it has failed.", red)
