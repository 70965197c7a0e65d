"""Two Celery workers that share no folder. Run with: ./dev test -m celery"""

import pytest

from bookshop_local import packages
from bookshop_local.ports import free_port
from bookshop_local.processes import Process
from tests.sample.marts import assert_marts_match_the_shop, records
from tests.support.airflow import Airflow, run_id
from tests.support.audit import assert_events_match_airflow
from tests.support.database import Database

pytestmark = pytest.mark.celery


@pytest.fixture
def airflow(project, stack):
    port = free_port()
    environment = project.environment(personal=False) | {
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
        "AIRFLOW__CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
        "AIRFLOW__CELERY__WORKER_CONCURRENCY": "2",
        "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "25",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
    }
    with Airflow(project, stack.folder / "celery", stack.postgres, environment) as cluster:
        command = [packages.program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        cluster.processes["redis"] = Process("Redis", command, cluster.home / "redis.log", cwd=cluster.home)
        cluster.prepare(stack.settings)
        for name in ("first", "second"):
            start_worker(cluster, name)
        cluster.start()
        yield cluster


def start_worker(airflow, name):
    """With its own home, temporary folder and caches, and no way to Airflow's database."""
    (home := airflow.home.with_name(name)).mkdir()
    own = dict.fromkeys(["AIRFLOW_HOME", "HOME", "TMPDIR", "AIRFLOW__COSMOS__CACHE_DIR"], str(home))
    airflow.launch(
        name,
        ["celery", "worker", "--skip-serve-logs", "--celery-hostname", name],
        **own,
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{home}/none.db",
    )


def kill_worker_during_load(airflow, warehouse, run, name):
    """Holds the load at its last write, and then kills its whole worker."""
    with warehouse.connect() as blocker:
        blocker.execute("select from bookshop_meta.table_status where table_name = 'raw.orders' for update")
        run = run()
        waiting = f"select 1 from pg_stat_activity where {blocker.info.backend_pid} = any(pg_blocking_pids(pid))"
        airflow.wait_until(lambda: warehouse.run(waiting), "the load's last write")

        def only_the_load_is_left():
            busy = {
                task["task_id"] for task in airflow.tasks(run) if task["state"] in ("scheduled", "queued", "running")
            }
            quiet.append(busy == {"load_orders"})
            return quiet[-3:] == [True] * 3

        quiet = []
        airflow.wait_until(only_the_load_is_left, "the other tasks")
        pids = {
            task["pid"] for task in airflow.tasks(run) if (task["task_id"], task["state"]) == ("load_orders", "running")
        }
        victim = next(
            each for each, process in airflow.processes.items() if pids & {member.pid for member in process.family()}
        )
        for member in airflow.processes.pop(victim).family():
            member.kill()
    start_worker(airflow, name)
    skip_the_delay = "update task_instance set retry_at = now() where state = 'up_for_retry' returning 1"
    airflow.wait_until(lambda: airflow.query(skip_the_delay), "Airflow to miss the worker", seconds=90)
    airflow.finish(run)
    assert max(task["try_number"] for task in airflow.tasks(run) if task["task_id"] == "load_orders") == 2
    return run


def test_both_dags_give_the_same_tables_and_a_whole_audit_trail_when_a_worker_is_killed(airflow, stack):
    warehouse, runs = Database(stack.warehouse), []
    backfill = {"region": "eu", "start": "2026-03-01", "end": "2026-03-31"}
    runs += [
        airflow.finish(airflow.trigger("bookshop_daily")),
        airflow.finish(airflow.trigger("bookshop_backfill", **backfill)),
    ]
    assert_marts_match_the_shop(stack, warehouse)
    assert all(
        list((airflow.home.with_name(name) / "logs").glob("dag_id=bookshop_daily")) for name in ("first", "second")
    )

    warehouse.run("truncate raw.orders cascade")
    runs.append(kill_worker_during_load(airflow, warehouse, lambda: airflow.trigger("bookshop_daily"), "third"))
    assert_marts_match_the_shop(stack, warehouse)
    inserted = "select sum(inserted) from bookshop_meta.loads where table_name = 'raw.orders' and run_id = %s"
    assert warehouse.one(inserted, [run_id(runs[-1])]) == len(records(stack, "orders"))

    warehouse.run(
        "update raw.orders set quantity = 9 where region = 'eu' and date_trunc('month', updated_at) = '2026-03-01'"
    )
    runs.append(
        kill_worker_during_load(airflow, warehouse, lambda: airflow.trigger("bookshop_backfill", **backfill), "fourth")
    )
    assert_marts_match_the_shop(stack, warehouse)
    for run in runs:
        assert_events_match_airflow(airflow, stack.standins.catchers, run)
