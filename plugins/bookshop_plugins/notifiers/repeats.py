"""Says a failure once, repeats it once a day, and says when it is over.

What has been said is kept in an Airflow variable, which can be read while the warehouse is down.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from airflow.sdk import Variable

from bookshop_plugins.notifiers.outcomes import Outcome, TaskRef

# This is a little under a day, so that a nightly run which fails earlier than last night is still reported.
REMINDER_SECONDS = 23 * 3600


@dataclass(frozen=True)
class Channel:
    conn_id: str
    name: str


@dataclass(frozen=True)
class Said:
    """A failure that a channel has been told of. Times are seconds since 1970.

    :param task: None for a run that failed with no failed task, as by its timeout
    :param cause: a hash of the error
    """

    channel: Channel
    task: TaskRef | None
    cause: str
    first_at: float
    last_at: float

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
    recovered = [each for each in said if _has_recovered(each.task, outcome)]
    if outcome.succeeded:
        return Decision(recovered=recovered)
    standing = {each.subject: each for each in said if each not in recovered}
    current = [Said(channel, failure.task, _hash(failure.error), now, now) for failure in outcome.failures]
    current = current or [Said(channel, None, _hash(outcome.reason), now, now)]
    heard = [old for new in current if (old := standing.get(new.subject)) and old.cause == new.cause]
    is_news = len(heard) < len(current)
    if not is_news and not outcome.rejected and all(now - old.last_at < REMINDER_SECONDS for old in heard):
        return Decision(is_due=False, recovered=recovered, standing=list(standing.values()))
    for new in current:
        first_at = standing.get(new.subject, new).first_at
        standing[new.subject] = Said(channel, new.task, new.cause, first_at, now)
    failing_since = None if is_news else min(old.first_at for old in heard)
    return Decision(failing_since=failing_since, recovered=recovered, standing=list(standing.values()))


def _has_recovered(task: TaskRef | None, outcome: Outcome) -> bool:
    if task is None or not outcome.is_complete:
        return outcome.succeeded
    return any(task.is_same_work(each) for each in outcome.successes)


def _hash(error: str | None) -> str:
    """Numbers are left out, as ids, counts and times differ between two runs that fail for the same cause."""
    return hashlib.sha256(re.sub(r"[\d,]+", "", error or "").encode()).hexdigest()[:16]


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
