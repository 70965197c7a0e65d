"""
### Three ways to wait

| Mode | While it waits, it holds | Use it for |
|---|---|---|
| `poke` | a worker slot | seconds |
| `reschedule` | nothing, but each poke starts a task | hours, with no triggerer |
| deferrable | a little of the triggerer | anything longer than a minute |

Always set a timeout: the default is a week. A failure here alerts through the Slack provider's own notifier.
"""

from datetime import timedelta

from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
from airflow.providers.slack.notifications.slack import SlackNotifier
from airflow.sdk import DAG

DAY = "{{ dag_run.run_after | ds }}"

with DAG(
    "example_sensor_modes",
    schedule=None,
    default_args={
        "aws_conn_id": "bookshop_storage_default",
        "bucket_name": "{{ macros.bookshop.bucket() }}",
    },
    on_failure_callback=SlackNotifier(
        slack_conn_id="slack_api_default", channel="#data-alerts", text="{{ dag.dag_id }} failed"
    ),
    doc_md=__doc__,
    tags=["example"],
):
    # Nothing works without the catalogue, so its absence is a failure.
    S3KeySensor(
        task_id="poke",
        bucket_key=f"partners/catalogue/catalogue-{DAY}.csv",
        mode="poke",
        poke_interval=10,
        timeout=timedelta(minutes=1),
    )

    # Most days have no promotion, so a missing file skips what follows and wakes nobody.
    S3KeySensor(
        task_id="reschedule",
        bucket_key=f"partners/promotions/promotions-{DAY}.csv",
        mode="reschedule",
        # Airflow may take five seconds to finish a poke, and fails the task if the next one is due by then.
        poke_interval=20,
        timeout=timedelta(seconds=15),
        soft_fail=True,
    )

    S3KeySensor(
        task_id="deferrable",
        bucket_key=f"partners/stock/stock-{DAY}.csv",
        deferrable=True,
        poke_interval=60,
        timeout=timedelta(hours=4),
    )
