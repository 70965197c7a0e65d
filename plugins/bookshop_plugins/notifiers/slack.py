"""One Slack message that is worth reading."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from airflow.sdk import BaseNotifier, Context

from bookshop_plugins.notifiers.message import compose
from bookshop_plugins.notifiers.outcomes import full_outcome, instance_of, plain_outcome


class BookshopSlackNotifier(BaseNotifier):
    """Tells a channel how a run or a task ended. Use it as any success or failure callback.

    :param slack_conn_id: a webhook's connection. Slack ties an app's webhook to one channel, so each needs its own.
    :param channel: where the message goes, for a webhook that lets its sender choose
    :param dag_id: overrides the context's
    :param run_id: overrides the context's
    :param only_with_rejects: say nothing of a success that rejected no rows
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
    ) -> None:
        super().__init__()
        self.slack_conn_id = slack_conn_id
        self.channel = channel
        self.dag_id = dag_id
        self.run_id = run_id
        self.only_with_rejects = only_with_rejects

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
        from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook

        outcome = plain_outcome(context)
        try:
            outcome = full_outcome(context, outcome)
        except Exception:
            self.log.exception("The run's details could not be had; sending a plain message")
        if self.only_with_rejects and outcome.succeeded and outcome.is_complete and not outcome.rejected:
            return
        instance = instance_of(context)
        dag_id = self.dag_id or getattr(context.get("dag") or instance, "dag_id", "unknown DAG")
        run_id = self.run_id or context.get("run_id") or getattr(instance, "run_id", "unknown")
        hook = SlackWebhookHook(slack_webhook_conn_id=self.slack_conn_id)
        hook.send(text=compose(str(dag_id), str(run_id), outcome), channel=self.channel)
