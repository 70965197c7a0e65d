"""The notifier that tells Slack how a run or a task ended."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from airflow.sdk import BaseNotifier, Context

from bookshop.routes import Route
from bookshop_plugins.notifiers import routes
from bookshop_plugins.notifiers.outcomes import Outcome, full_outcome, instance_of, plain_outcome

if TYPE_CHECKING:
    from bookshop_plugins.notifiers.repeats import Channel

_DEFAULT_CONN_ID, _DEFAULT_CHANNEL = "slack_default", "#data-alerts"


class BookshopSlackNotifier(BaseNotifier):
    """Tells a channel how a run or a task ended. Use it as any success or failure callback.

    If it is both the success and the failure callback, a failure that goes on is repeated only once a day, and its end
    is reported. A message that cannot be delivered goes to `#data-alerts`, with the reason.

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
        slack_conn_id: str = _DEFAULT_CONN_ID,
        channel: str = _DEFAULT_CHANNEL,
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
        # The base class would copy this notifier's fields into the context, over the `run_id` that the next notifier
        # reads, and would keep this run's rendered values for the next run. So a copy is rendered here.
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
        # One channel's broken webhook must not silence the others, so an error is raised only after all were tried.
        errors = []
        for route, part in routes.split(outcome, context.get("dag")):
            try:
                self._tell_channel(context, part, route)
            except Exception as error:
                errors.append(error)
        for error_not_raised in errors[:-1]:
            self.log.error("A channel could not be told", exc_info=error_not_raised)
        if errors:
            raise errors[-1]

    def _tell_channel(self, context: Context, outcome: Outcome, route: Route | None) -> None:
        """Post what is news to the route's channel or, with no route, to this notifier's own."""
        # These are imported here so that parsing a DAG does not pay for them.
        from bookshop_plugins.notifiers import repeats
        from bookshop_plugins.notifiers.message import compose, compose_recovery

        instance = instance_of(context)
        dag_id = str(self.dag_id or getattr(context.get("dag") or instance, "dag_id", "unknown DAG"))
        run_id = str(self.run_id or context.get("run_id") or getattr(instance, "run_id", "unknown"))
        variable = repeats.variable_name(dag_id, outcome.task, getattr(context.get("dag_run"), "conf", None))
        channel = repeats.Channel(self.slack_conn_id, self.channel)
        if route:
            variable += f".{route.channel}"
            channel = repeats.Channel(route.conn_id or self.slack_conn_id, route.channel)
        reported = None
        if _will_hear_of_recovery(context, outcome):
            try:
                reported = repeats.recall(variable)
            except Exception:
                self.log.exception("What was said before could not be read; sending the message all the same")
        decision = repeats.decide(outcome, channel, reported or [], time.time())

        is_clean_success = outcome.succeeded and outcome.is_complete and not outcome.rejected
        wants_only_problems = self.only_with_rejects or route or outcome.others_failed
        if not decision.is_due:
            self.log.info("%s has heard of this failure within the last day, or of a newer run", channel.name)
        elif not (is_clean_success and wants_only_problems):
            try:
                self._post(channel, compose(dag_id, run_id, outcome, decision.failing_since))
            finally:
                if self.also and not (route or outcome.succeeded):
                    self._call_other(self.also, context)
        # A recovery goes to whoever heard of the failure, which need not be this notifier's channel.
        for told in dict.fromkeys(each.channel for each in decision.recovered):
            tasks = [each.task for each in decision.recovered if each.channel == told and each.task]
            try:
                self._post(told, compose_recovery(dag_id, run_id, tasks))
            except Exception:
                # That channel's webhook may be gone for good, and the other failures must still be remembered.
                self.log.exception("%s could not be told of a recovery", told.name)
        if reported is not None and reported != list(decision.to_remember):
            repeats.remember(variable, decision.to_remember)

    def _post(self, channel: Channel, text: str) -> None:
        """Post to a channel. If that fails, this notifier's own channel is told instead, or else the default one."""
        from bookshop_plugins.notifiers.message import compose_undelivered
        from bookshop_plugins.notifiers.repeats import Channel
        from bookshop_plugins.notifiers.webhook import post

        own, default = Channel(self.slack_conn_id, self.channel), Channel(_DEFAULT_CONN_ID, _DEFAULT_CHANNEL)
        *first_choices, last_choice = dict.fromkeys([channel, own, default])
        for choice in first_choices:
            try:
                post(choice.conn_id, choice.name, text)
                return
            except Exception as error:
                self.log.exception("%s could not be told", choice.name)
                if choice == channel:
                    text = compose_undelivered(channel.name, channel.conn_id, error, text)
        post(last_choice.conn_id, last_choice.name, text)

    def _call_other(self, notifier: Callable[[Context], None], context: Context) -> None:
        try:
            notifier(context)
        except Exception:
            self.log.exception("%s failed", type(notifier).__name__)


def has_notifier(callbacks: object) -> bool:
    """Whether a DAG's or a task's callbacks, be they one or a list, include this notifier."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    return any(isinstance(each, BookshopSlackNotifier) for each in listed)


def _will_hear_of_recovery(context: Context, outcome: Outcome) -> bool:
    """Whether a notifier is also called on success, which is what allows repeats to be held back.

    Without that, a failure that has come back could not be told from one that never went away.
    """
    owner = context.get("task") if outcome.task else context.get("dag")
    return has_notifier(getattr(owner, "on_success_callback", None)) and not outcome.will_retry
