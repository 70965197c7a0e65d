"""The messages of `bookshop_repair`."""

from __future__ import annotations

from airflow.sdk import Context

from bookshop import triggering_user
from bookshop_plugins.notifiers.message import compose_repair
from bookshop_plugins.notifiers.outcomes import instance_of
from bookshop_plugins.notifiers.slack import BookshopSlackNotifier
from bookshop_plugins.repairs import ACTIONS


class BookshopRepairNotifier(BookshopSlackNotifier):
    """Says nothing of a preview. As its task's `on_success_callback`, it says who did what."""

    def notify(self, context: Context) -> None:
        from bookshop_plugins.notifiers.webhook import post  # Each parse of a DAG would pay for Slack's client.

        if not (context["dag_run"].conf or {}).get("apply"):
            return
        if "reason" in context:  # Only a DAG's callback has one.
            super().notify(context)
            return
        instance, form = instance_of(context), context["params"]
        deed = ACTIONS[form["action"]].deed.format(form["load_id"])
        result = instance.xcom_pull(task_ids=instance.task_id)
        text = compose_repair(instance.dag_id, instance.run_id, triggering_user(context), deed, result)
        post(self.slack_conn_id, self.channel, text)
