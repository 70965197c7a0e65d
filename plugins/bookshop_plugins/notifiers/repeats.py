"""Says a failure once, repeats it once a day, and says when it is over.

What has been said is kept in an Airflow variable, which can be read while the warehouse is down.
Airflow hands over the callbacks of runs in any order, so of two runs, the one that ended later has the last word.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec
from airflow.sdk import Variable

from bookshop_plugins.notifiers.outcomes import Outcome, TaskRef

# This is a little under a day, so that a nightly run which fails earlier than last night is still reported.
REMINDER_SECONDS = 23 * 3600
# A failure that is over is remembered for this long, in case an older run's callback is still to come.
_KEPT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Channel:
    conn_id: str
    name: str


@dataclass(frozen=True)
class ReportedFailure:
    """A failure that a channel has been told of. Times are seconds since 1970.

    :param task: None for a run that failed with no failed task, as by its timeout
    :param cause: a hash of the error, and of what was refused
    :param as_of: the end of the newest run that had this failure or ended it, or 0 if that is not known
    """

    channel: Channel
    task: TaskRef | None
    cause: str
    first_at: float
    last_at: float
    as_of: float = 0
    is_over: bool = False

    @property
    def subject(self) -> tuple[Channel, str]:
        """What identifies a failure from run to run: the channel that was told, and the task."""
        return self.channel, str(self.task)


@dataclass(frozen=True)
class Decision:
    """What to tell a channel about an outcome, and what to remember of it.

    :param is_due: the outcome has something that the channel has not heard today
    :param failing_since: if it is only a reminder, when the channel first heard of it
    :param recovered: the failures that are over
    :param to_remember: what to remember once the messages are sent
    """

    is_due: bool = True
    failing_since: float | None = None
    recovered: Sequence[ReportedFailure] = ()
    to_remember: Sequence[ReportedFailure] = ()


def decide(outcome: Outcome, channel: Channel, reported: Sequence[ReportedFailure], now: float) -> Decision:
    """Compare an outcome with the failures reported before, to tell news from repeats and to find recoveries."""
    as_of = outcome.ended_at or 0
    known = {each.subject: each for each in reported if not each.is_over or now - each.as_of < _KEPT_SECONDS}
    settled_by_newer_run = {subject for subject, each in known.items() if as_of and each.as_of > as_of}
    ongoing = {
        subject: each for subject, each in known.items() if not each.is_over and subject not in settled_by_newer_run
    }
    recovered = [each for each in ongoing.values() if _has_recovered(each.task, outcome)]
    # A success ends every failure, even that of a task which did not run and so is not said to have recovered.
    ended = list(ongoing.values()) if outcome.succeeded else recovered
    for each in ended:
        del ongoing[each.subject], known[each.subject]
        if as_of:
            known[each.subject] = replace(each, as_of=as_of, is_over=True)
    if outcome.succeeded:
        return Decision(recovered=recovered, to_remember=list(known.values()))

    failures = [
        ReportedFailure(channel, each.task, _hash_of_cause(each.error, each.refusals), now, now, as_of)
        for each in outcome.failures
    ]
    failures = failures or [ReportedFailure(channel, None, _hash_of_cause(outcome.reason), now, now, as_of)]
    current = [each for each in failures if each.subject not in settled_by_newer_run]
    repeated = [old for new in current if (old := ongoing.get(new.subject)) and old.cause == new.cause]
    is_news = len(repeated) < len(current)
    is_due = is_news or outcome.rejected > 0 or any(now - old.last_at >= REMINDER_SECONDS for old in repeated)
    for new in current:
        before = ongoing.get(new.subject, new)
        known[new.subject] = replace(new, first_at=before.first_at, last_at=now if is_due else before.last_at)
    failing_since = min(old.first_at for old in repeated) if is_due and repeated and not is_news else None
    return Decision(is_due, failing_since, recovered, list(known.values()))


def _has_recovered(task: TaskRef | None, outcome: Outcome) -> bool:
    if task is None or not outcome.is_complete:
        return outcome.succeeded
    return any(task.is_same_work(each) for each in outcome.successes)


def _hash_of_cause(error: str | None, refused: Iterable[str] = ()) -> str:
    """A hash that is the same for two failures with the same cause.

    The error's numbers are left out, as ids, counts and times differ from run to run.

    :param refused: digests of what was refused, which tell `shelf-3.csv` from `shelf-4.csv`
    """
    return hashlib.sha256("".join([re.sub(r"[\d,]+", "", error or ""), *sorted(refused)]).encode()).hexdigest()[:16]


def variable_name(dag_id: str, task: TaskRef | None, conf: object) -> str:
    """The Airflow variable that holds what was reported for a DAG or a task.

    Runs with different configurations, such as two backfills, do different work, so each has a variable of its own.
    """
    work = f".{hashlib.sha256(json.dumps(conf, sort_keys=True, default=str).encode()).hexdigest()[:8]}" if conf else ""
    return f"bookshop_alerts.{dag_id}{work}" + (f".{task}" if task else "")


def recall(key: str) -> list[ReportedFailure]:
    return msgspec.json.decode(Variable.get(key, default="[]"), type=list[ReportedFailure])


def remember(key: str, reported: Sequence[ReportedFailure]) -> None:
    if reported:
        Variable.set(
            key, msgspec.json.encode(reported).decode(), "What Slack has been told. Delete it to hear it again."
        )
    else:
        Variable.delete(key)
