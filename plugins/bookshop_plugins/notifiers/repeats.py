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
class Said:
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
        return self.channel, str(self.task)


@dataclass(frozen=True)
class Decision:
    """
    :param is_due: the outcome has something that the channel has not heard today
    :param failing_since: if it is only a reminder, when the channel first heard of it
    :param recovered: the failures that are over
    :param standing: what to remember once the messages are sent
    """

    is_due: bool = True
    failing_since: float | None = None
    recovered: Sequence[Said] = ()
    standing: Sequence[Said] = ()


def decide(outcome: Outcome, channel: Channel, said: Sequence[Said], now: float) -> Decision:
    as_of = outcome.ended_at or 0
    known = {each.subject: each for each in said if not each.is_over or now - each.as_of < _KEPT_SECONDS}
    settled_by_newer_run = {subject for subject, each in known.items() if as_of and each.as_of > as_of}
    ongoing = {
        subject: each for subject, each in known.items() if not each.is_over and subject not in settled_by_newer_run
    }
    recovered = [each for each in ongoing.values() if _has_recovered(each.task, outcome)]
    for each in list(ongoing.values()) if outcome.succeeded else recovered:
        del ongoing[each.subject], known[each.subject]
        if as_of:
            known[each.subject] = replace(each, as_of=as_of, is_over=True)
    if outcome.succeeded:
        return Decision(recovered=recovered, standing=list(known.values()))

    failures = [
        Said(channel, each.task, _hash(each.error, each.refusals), now, now, as_of) for each in outcome.failures
    ]
    failures = failures or [Said(channel, None, _hash(outcome.reason), now, now, as_of)]
    current = [each for each in failures if each.subject not in settled_by_newer_run]
    heard = [old for new in current if (old := ongoing.get(new.subject)) and old.cause == new.cause]
    is_news = len(heard) < len(current)
    is_due = is_news or outcome.rejected > 0 or any(now - old.last_at >= REMINDER_SECONDS for old in heard)
    for new in current:
        before = ongoing.get(new.subject, new)
        known[new.subject] = replace(new, first_at=before.first_at, last_at=now if is_due else before.last_at)
    failing_since = min(old.first_at for old in heard) if is_due and heard and not is_news else None
    return Decision(is_due, failing_since, recovered, list(known.values()))


def _has_recovered(task: TaskRef | None, outcome: Outcome) -> bool:
    if task is None or not outcome.is_complete:
        return outcome.succeeded
    return any(task.is_same_work(each) for each in outcome.successes)


def _hash(error: str | None, subjects: Iterable[str] = ()) -> str:
    """Numbers are left out, as ids, counts and times differ between two runs that fail for the same cause.

    :param subjects: what was refused, which tells `shelf-3.csv` from `shelf-4.csv`
    """
    return hashlib.sha256("".join([re.sub(r"[\d,]+", "", error or ""), *sorted(subjects)]).encode()).hexdigest()[:16]


def key_of(dag_id: str, task: TaskRef | None, conf: object) -> str:
    """The variable's name. Runs with another configuration, such as two backfills, do other work."""
    work = f".{hashlib.sha256(json.dumps(conf, sort_keys=True, default=str).encode()).hexdigest()[:8]}" if conf else ""
    return f"bookshop_alerts.{dag_id}{work}" + (f".{task}" if task else "")


def recall(key: str) -> list[Said]:
    return msgspec.json.decode(Variable.get(key, default="[]"), type=list[Said])


def remember(key: str, said: Sequence[Said]) -> None:
    if said:
        Variable.set(key, msgspec.json.encode(said).decode(), "What Slack has been told. Delete it to hear it again.")
    else:
        Variable.delete(key)
