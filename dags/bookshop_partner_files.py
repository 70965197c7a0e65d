"""
### Partners' files

Loads the new files of the `HOURLY` feeds in `bookshop_feeds.py`. A feed with its own `schedule` has its own DAG.
A new partner is one entry there and one file in `dags/sql`; `docs/feeds.md` shows how.

A refused file fails its feed, by name, until it is replaced, removed or listed in the feed's `skip`.
The feed's other files, and the other feeds, still load.
"""

from datetime import timedelta

from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks, own_schedules
from bookshop_feeds import HOURLY, NIGHTLY
from bookshop_plugins.notifiers import BookshopSlackNotifier

schedules = {"bookshop_partner_files": ("@hourly", HOURLY)} | own_schedules(NIGHTLY, HOURLY)

for dag_id, (schedule, feeds) in schedules.items():
    with DAG(
        dag_id,
        schedule=schedule,
        # A feed that is given a schedule moves to a new DAG, where it must not silently stop.
        is_paused_upon_creation=None if feeds is HOURLY else False,
        catchup=False,
        max_active_runs=1,
        default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
        on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
        on_success_callback=BookshopSlackNotifier("slack_default", "#data-alerts", only_with_rejects=True),
        doc_md=__doc__,
        tags=["bookshop"],
    ):
        load_tasks(feeds)
