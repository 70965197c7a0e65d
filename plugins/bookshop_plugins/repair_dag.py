"""The DAG `bookshop_repair`, which the buttons on the Bookshop page trigger."""

from __future__ import annotations

from typing import Any

from airflow.sdk import DAG, BaseNotifier, Param, Variable, task
from airflow.sdk.exceptions import AirflowException

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_plugins.repairs import ALL_ACTIONS, PERSON_VARIABLE, REFUSAL_XCOM, REPAIR_DAG_ID

_NOTE = f"""
### Repair

Undoes a load, lets a refused delivery past its guard, sets one aside, or says that a changed table was restored.
To erase a person, first put their address into the Variable `{PERSON_VARIABLE}`. It is deleted afterwards.
The buttons at the foot of a load on the Bookshop page run this for you, with a preview first.
From this form, nothing changes until you switch on **Do it**, and the task's log has the preview.

`docs/day-two.md` in Bookshop's manual has the details.
"""


def repair_dag(notifier: BaseNotifier, **kwargs: Any) -> DAG:
    """Make the DAG, with its form and its one task.

    :param notifier: hears of each repair and of each failure, as a `BookshopRepairNotifier` does
    :param kwargs: further arguments of the DAG, such as `tags`
    """
    labels = {name: action.label for name, action in ALL_ACTIONS.items()}
    form = {
        "load_id": Param(0, type="integer", minimum=0, title="Load"),
        "action": Param("undo", type="string", enum=list(labels), values_display=labels, title="Action"),
        "apply": Param(False, type="boolean", title="Do it", description="Otherwise it only shows what it would do."),
        "warehouse_conn_id": Param(WAREHOUSE_CONN_ID, type="string", title="Warehouse"),
    }
    with DAG(
        REPAIR_DAG_ID,
        schedule=None,
        is_paused_upon_creation=False,
        params=form,
        max_active_runs=1,
        on_failure_callback=notifier,
        doc_md=_NOTE,
        **kwargs,
    ) as dag:
        # Airflow would log the report on one long line that starts with "Done", even for a preview.
        task(on_success_callback=notifier, show_return_value_in_logs=False)(repair)()
    return dag


def repair(**context: Any) -> str:
    """Do what the form asks, or only show it. Returns the report."""
    form = context["params"]
    hook, dry_run = BookshopWarehouseHook(form["warehouse_conn_id"]), not form["apply"]
    if dry_run:
        print("This is a preview, and nothing is changed.")
    try:
        if form["action"] == "undo":
            return hook.undo(form["load_id"], dry_run=dry_run)
        if form["action"] == "erase":
            report = hook.erase_person(Variable.get(PERSON_VARIABLE), dry_run=dry_run)
            if not dry_run:
                Variable.delete(PERSON_VARIABLE)
            return report
        skip, restored = form["action"] == "skip", form["action"] == "restored"
        return hook.accept(form["load_id"], skip=skip, restored=restored, dry_run=dry_run)
    except AirflowException as error:
        context["ti"].xcom_push(REFUSAL_XCOM, str(error).partition("\n")[0])
        raise
