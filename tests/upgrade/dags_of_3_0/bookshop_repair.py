"""
### Repair

Undoes a load, lets a refused delivery past its guard, sets one aside, or says that a changed table was restored.
The buttons at the foot of a load on the Bookshop page run this for you, with a preview first.
From this form, nothing changes until you switch on **Do it**, and the task's log has the preview.

`docs/day-two.md` has the details.
"""

from typing import Any

from airflow.sdk import DAG, Param, task
from airflow.sdk.exceptions import AirflowException

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_plugins.notifiers.repairs import BookshopRepairNotifier
from bookshop_plugins.repairs import ACTIONS, REFUSAL_XCOM, REPAIR_DAG_ID

notifier = BookshopRepairNotifier("slack_default", "#data-alerts")
labels = {name: action.label for name, action in ACTIONS.items()}

with DAG(
    REPAIR_DAG_ID,
    schedule=None,
    is_paused_upon_creation=False,
    params={
        "load_id": Param(0, type="integer", minimum=0, title="Load"),
        "action": Param("undo", type="string", enum=list(ACTIONS), values_display=labels, title="Action"),
        "apply": Param(False, type="boolean", title="Do it", description="Otherwise it only shows what it would do."),
        "warehouse_conn_id": Param(WAREHOUSE_CONN_ID, type="string", title="Warehouse"),
    },
    max_active_runs=1,
    on_failure_callback=notifier,
    doc_md=__doc__,
    tags=["bookshop"],
):

    @task(on_success_callback=notifier)
    def repair(**context: Any) -> str:
        form = context["params"]
        hook, dry_run = BookshopWarehouseHook(form["warehouse_conn_id"]), not form["apply"]
        if dry_run:
            print("This is a preview, and nothing is changed.")
        try:
            if form["action"] == "undo":
                return hook.undo(form["load_id"], dry_run=dry_run)
            skip, restored = form["action"] == "skip", form["action"] == "restored"
            return hook.accept(form["load_id"], skip=skip, restored=restored, dry_run=dry_run)
        except AirflowException as error:
            context["ti"].xcom_push(REFUSAL_XCOM, str(error).partition("\n")[0])
            raise

    repair()
