"""One Slack message that is worth reading."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from airflow.sdk import BaseNotifier, Context

from bookshop_plugins.notifiers import routes
from bookshop_plugins.notifiers.outcomes import Outcome, full_outcome, instance_of, plain_outcome
from bookshop_routes import Route

if TYPE_CHECKING:
    from bookshop_plugins.notifiers.repeats import Said


class BookshopSlackNotifier(BaseNotifier):
    """Tells a channel how a run or a task ended. Use it as any success or failure callback.

    Where it is both, a failure that goes on is repeated only once a day, and its end is reported.

    :param slack_conn_id: a webhook's connection. Slack ties an app's webhook to one channel, so each needs its own.
    :param channel: where the message goes, for a webhook that lets its sender choose
    :param dag_id: overrides the context's
    :param run_id: overrides the context's
    :param only_with_rejects: say nothing of a success that rejected no rows
    :param also: another notifier, such as a mail, that is called whenever this channel is told of a failure
    """

    template_fields: Sequence[str] = ("slack_conn_id", "channel", "dag_id", "run_id")

    def __init__(
        self,
        slack_conn_id: str = "slack_default",
        channel: str = "#data-alerts",
        *,
        dag_id: str | None = None,
        run_id: str | None = None,
        only_with_rejects: bool = False,
        also: Callable[[Context], None] | None = None,
    ) -> None:
        super().__init__()
        self.slack_conn_id = slack_conn_id
        self.channel = channel
        self.dag_id = dag_id
        self.run_id = run_id
        self.only_with_rejects = only_with_rejects
        self.also = also

    def __call__(self, context: Context) -> None:
        # The base class would write our fields over the context's `run_id`, for the next notifier too,
        # and keep this run's values for the next run.
        rendered = copy.copy(self)
        try:
            rendered.render_template_fields(context)
        except Exception:
            self.log.exception("A template could not be rendered; sending the message all the same")
        rendered.notify(context)

    def notify(self, context: Context) -> None:
        outcome = plain_outcome(context)
        try:
            outcome = full_outcome(context, outcome)
        except Exception:
            self.log.exception("The run's details could not be had; sending a plain message")
        # One channel's broken webhook must not silence the others.
        with ExitStack() as each_in_any_case:
            for route, part in reversed(list(routes.split(outcome, context.get("dag")))):
                each_in_any_case.callback(self._tell, context, part, route)

    def _tell(self, context: Context, outcome: Outcome, route: Route | None) -> None:
        # At the top, each parse of a DAG would pay for these, and for Slack's client.
        from bookshop_plugins.notifiers import repeats
        from bookshop_plugins.notifiers.message import compose, compose_recovery
        from bookshop_plugins.notifiers.webhook import post

        instance = instance_of(context)
        dag_id = str(self.dag_id or getattr(context.get("dag") or instance, "dag_id", "unknown DAG"))
        run_id = str(self.run_id or context.get("run_id") or getattr(instance, "run_id", "unknown"))
        key = repeats.key_of(dag_id, outcome.task, getattr(context.get("dag_run"), "conf", None))
        own = repeats.Channel(self.slack_conn_id, self.channel)
        if route:
            key, own = f"{key}.{route.channel}", repeats.Channel(route.conn_id or own.conn_id, route.channel)
        said = self._recalled(repeats.recall, key) if _will_hear_of_recovery(context, outcome) else None
        decision = repeats.decide(outcome, own, said or [], time.time())

        is_clean = outcome.succeeded and outcome.is_complete and not outcome.rejected
        if not decision.is_due:
            self.log.info("%s has heard of this failure within the last day, or of a newer run", own.name)
        elif not (is_clean and (self.only_with_rejects or route or outcome.others_failed)):
            with ExitStack() as in_any_case:
                if self.also and not (route or outcome.succeeded):
                    in_any_case.callback(self._call_other, self.also, context)
                post(own.conn_id, own.name, compose(dag_id, run_id, outcome, decision.failing_since))
        # A recovery goes to whoever heard of the failure, which need not be this notifier's channel.
        for channel in dict.fromkeys(each.channel for each in decision.recovered):
            tasks = [each.task for each in decision.recovered if each.channel == channel and each.task]
            try:
                post(channel.conn_id, channel.name, compose_recovery(dag_id, run_id, tasks))
            except Exception:  # Its webhook may be gone for good, and the other failures must still be remembered.
                self.log.exception("%s could not be told of a recovery", channel.name)
        if said is not None and said != list(decision.standing):
            repeats.remember(key, decision.standing)

    def _call_other(self, notifier: Callable[[Context], None], context: Context) -> None:
        try:
            notifier(context)
        except Exception:
            self.log.exception("%s failed", type(notifier).__name__)

    def _recalled(self, recall: Callable[[str], list[Said]], key: str) -> list[Said] | None:
        try:
            return recall(key)
        except Exception:
            self.log.exception("What was said before could not be read; sending the message all the same")
            return None


def has_notifier(callbacks: object) -> bool:
    """Whether a DAG's or a task's callbacks, be they one or a list, include this notifier."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    return any(isinstance(each, BookshopSlackNotifier) for each in listed)


def _will_hear_of_recovery(context: Context, outcome: Outcome) -> bool:
    """Without a callback for success, a failure that has come back could not be told from one that never left."""
    owner = context.get("task") if outcome.task else context.get("dag")
    return has_notifier(getattr(owner, "on_success_callback", None)) and not outcome.will_retry
