"""
### Repair

Undoes a load, lets a refused delivery past its guard, sets one aside, or says that a changed table was restored.
The load's id is on the Bookshop page, and in the refusal. Until you switch on **Do it**, the task's log only
shows what would happen.

`docs/day-two.md` has the details.
"""

from typing import Any

from airflow.sdk import DAG, Param, task

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_plugins.notifiers import BookshopSlackNotifier

with DAG(
    "bookshop_repair",
    schedule=None,
    params={
        "action": Param("undo", type="string", enum=["undo", "accept", "skip", "restored"], title="Action"),
        "load_id": Param(0, type="integer", minimum=0, title="Load"),
        "apply": Param(False, type="boolean", title="Do it", description="Otherwise it only shows what it would do."),
        "warehouse_conn_id": Param(WAREHOUSE_CONN_ID, type="string", title="Warehouse"),
    },
    max_active_runs=1,
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    doc_md=__doc__,
    tags=["bookshop"],
):

    @task
    def repair(**context: Any) -> str:
        form = context["params"]
        hook, dry_run = BookshopWarehouseHook(form["warehouse_conn_id"]), not form["apply"]
        if form["action"] == "undo":
            result = hook.undo(form["load_id"], dry_run=dry_run)
        else:
            skip, restored = form["action"] == "skip", form["action"] == "restored"
            result = hook.accept(form["load_id"], skip=skip, restored=restored, dry_run=dry_run)
        return f"Nothing was changed. With Do it:\n{result}" if dry_run else result

    repair()
