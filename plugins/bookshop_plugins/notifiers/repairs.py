"""The messages of `bookshop_repair`."""

from __future__ import annotations

from airflow.sdk import Context

from bookshop import triggering_user
from bookshop_plugins.notifiers.message import compose_repair
from bookshop_plugins.notifiers.outcomes import instance_of, is_dag_callback
from bookshop_plugins.notifiers.slack import BookshopSlackNotifier
from bookshop_plugins.repairs import ALL_ACTIONS


class BookshopRepairNotifier(BookshopSlackNotifier):
    """Tells a channel who repaired what, or that a repair failed. It says nothing of a preview.

    Use it as the task's `on_success_callback` and the DAG's `on_failure_callback`.
    """

    def notify(self, context: Context) -> None:
        # Slack's client is imported here so that parsing a DAG does not pay for it.
        from bookshop_plugins.notifiers.webhook import post

        if not (context["dag_run"].conf or {}).get("apply"):
            return
        if is_dag_callback(context):
            super().notify(context)
            return
        instance, form = instance_of(context), context["params"]
        deed = ALL_ACTIONS[form["action"]].deed.format(form["load_id"])
        result = instance.xcom_pull(task_ids=instance.task_id)
        text = compose_repair(instance.dag_id, instance.run_id, triggering_user(context), deed, result)
        post(self.slack_conn_id, self.channel, text)
