import runpy
from pathlib import Path

from airflow.sdk import DAG, task
from airflow.sdk.definitions._internal.contextmanager import DagContext

# The very callbacks of bookshop_daily.
daily = runpy.run_path(str(Path(__file__).parents[3] / "dags/bookshop_daily.py"))["marts"].dag
DagContext.autoregistered_dags.clear()  # Or this file would define that DAG a second time.

with DAG("middle_fails", schedule=None, on_failure_callback=daily.on_failure_callback):

    @task
    def step(error):
        if error:
            raise RuntimeError(error)

    (
        step.override(task_id="first")("")
        >> step.override(task_id="middle")("<!channel> & co")
        >> step.override(task_id="last")("")
    )
