"""What Bookshop costs Airflow."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from bookshop_local.airflow_cluster import AirflowCluster
from bookshop_local.standin.collection import Collection
from tests.benchmarks.bench import Figure, Result
from tests.support.airflow import Airflow

DAGS = Path(__file__).parent / "dags"
TUNING = (
    "AIRFLOW__CORE__PARALLELISM",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL",
)


class WithQuickTasks(Airflow):
    """For a workload whose tasks only set the scene. The other components run as they do for users."""

    def launch(self, name, arguments, **environment):
        (Airflow if name == "scheduler" else AirflowCluster).launch(self, name, arguments, **environment)


@contextmanager
def cluster(bench, dag_id, *, kind=AirflowCluster, without=(), **settings):
    """Airflow with one of the benchmark's DAGs."""
    (folder := bench.stack.folder / dag_id).mkdir(exist_ok=True)
    (folder / f"{dag_id}.py").write_text((DAGS / f"{dag_id}.py").read_text())
    environment = {
        name: value for name, value in bench.project.environment(personal=False).items() if name not in without
    }
    environment |= {"AIRFLOW__CORE__DAGS_FOLDER": str(folder), **settings}
    with kind(bench.project, bench.stack.folder / "airflow", bench.stack.postgres, environment) as airflow:
        airflow.prepare(bench.stack.settings)
        airflow.start()
        started = datetime.now().astimezone()
        airflow.wait_for_dag(dag_id)
        airflow.http.put(f"parseDagFile/{airflow.call('GET', f'dags/{dag_id}')['file_token']}")
        airflow.wait_until(
            lambda: datetime.fromisoformat(airflow.call("GET", f"dags/{dag_id}")["last_parsed_time"]) > started,
            "a parse",
        )
        yield airflow


def timed_run(airflow, dag_id):
    run = airflow.trigger(dag_id)
    assert airflow.wait_until(lambda: airflow.outcome(run), dag_id, seconds=600, interval=2) == "success"
    return Figure(airflow.call("GET", run)["duration"])


def warm_runs(bench, name, dag_id, **settings):
    with cluster(bench, dag_id, **settings) as airflow:
        timed_run(airflow, dag_id)  # Fills the caches, and outlasts the components' start.
        return bench.in_turn({name: partial(timed_run, airflow, dag_id)})


def plugins_with(bench, *names):
    """A plugins folder with only some of Bookshop's plugins."""
    (folder := bench.stack.folder / f"plugins-{len(names)}").mkdir(exist_ok=True)
    manifest = (bench.project.root / "plugins/bookshop_plugin.py").read_text()
    dropped = {"BookshopPlugin", "BookshopAuditPlugin"} - set(names)
    (folder / "bookshop_plugin.py").write_text(f"{manifest}\ndel {', '.join(dropped)}\n")
    return str(folder)


def dbt(bench):
    environment = bench.project.environment(personal=False) | {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False"}
    with AirflowCluster(bench.project, bench.stack.folder / "airflow", bench.stack.postgres, environment) as airflow:
        airflow.prepare(bench.stack.settings)
        airflow.start()
        result = Result(
            "The dbt part of bookshop_daily", {"All of bookshop_daily, once": timed_run(airflow, "bookshop_daily")}
        )
        airflow.call("PATCH", "dags/bookshop_daily", is_paused=True)
    defaults = {
        "without": TUNING,
        "COSMOS_DEFAULTS": "1",
        "AIRFLOW__CORE__PLUGINS_FOLDER": plugins_with(bench, "BookshopAuditPlugin"),
    }
    for name, settings in {"Bookshop": {}, "Cosmos's and Airflow's defaults": defaults}.items():
        result.figures |= warm_runs(bench, name, "bench_dbt", **settings)
    return result.judge("times as fast", result.ratio("Cosmos's and Airflow's defaults", "Bookshop"), at_least=2)


PARSE = """
import runpy, subprocess, sys, time
import airflow.sdk, airflow.providers.amazon.aws.sensors.s3, airflow.providers.smtp.notifications.smtp
import cosmos.airflow.task_group, cosmos.operators.local
subprocess.Popen = None
sys.path.append(sys.argv[1])
started = time.perf_counter()
runpy.run_path(f"{sys.argv[1]}/bookshop_daily.py")
print(time.perf_counter() - started)
"""


def parse(bench):
    def entry():
        shutil.rmtree(cache := bench.stack.folder / "cosmos", ignore_errors=True)
        command = [sys.executable, "-c", PARSE, bench.project.root / "dags"]
        environment = bench.environment | {"AIRFLOW__COSMOS__CACHE_DIR": str(cache)}
        finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return Figure(float(finished.stdout.splitlines()[-1]))

    name = "After importing Airflow, Cosmos and providers"
    result = Result("Parsing bookshop_daily, with no cache and no subprocess", bench.in_turn({name: entry}))
    return result.judge("seconds", result.figures[name].seconds, at_most=1)


IMPORTS = """
import json, time
started = time.perf_counter()
import airflow.plugins_manager
from airflow.sdk import DAG, BaseOperator
middle = time.perf_counter()
import bookshop, bookshop_plugin
print(json.dumps([middle - started, time.perf_counter() - middle]))
"""


def imports(bench):
    def once():
        finished = subprocess.run(
            [sys.executable, "-c", IMPORTS], env=bench.environment, capture_output=True, check=True
        )
        return list(map(Figure, json.loads(finished.stdout.splitlines()[-1])))

    once()
    airflows, ours = map(Figure.median, zip(*(once() for _ in range(3 * bench.runs)), strict=True))
    result = Result("Imports", {"DAG, BaseOperator and the plugin manager": airflows, "bookshop and the plugins": ours})
    return result.judge("percent added", 100 * ours.seconds / airflows.seconds, at_most=15)


def listener(bench):
    catchers = bench.stack.standins.catchers

    entries = {
        "No audit plugin": (202, {"AIRFLOW__CORE__PLUGINS_FOLDER": plugins_with(bench, "BookshopPlugin")}),
        "Lineage service up": (202, {}),
        "Lineage service hanging": (None, {}),
    }
    result = Result("A chain of 30 empty Python tasks", {})
    for name, (status, settings) in entries.items():
        catchers.lineage_status = lambda event, status=status: status or time.sleep(60) or 503
        result.figures |= warm_runs(bench, name, "bench_chain", **settings)
    for name in list(entries)[1:]:
        result.judge(f"percent added ({name.lower()})", 100 * result.ratio(name, "No audit plugin") - 100, at_most=5)
    return result


def triggerer(bench):
    shop = bench.stack.standins.api
    shop.collections["empty"], shop.exports.seconds = Collection("id"), 10**6
    bench.db.run("create table exported (id integer primary key, updated_at timestamptz)")
    settings = {"AIRFLOW__TRIGGERER__MAX_TRIGGER_TO_SELECT_PER_LOOP": "6"}
    with cluster(bench, "bench_exports", kind=WithQuickTasks, **settings) as airflow:
        run = airflow.trigger("bench_exports")

        def all_polled_since(polls):
            assert not airflow.call("GET", f"{run}/taskInstances?state=failed&limit=1")["total_entries"]
            jobs = list(shop.exports.jobs.values())
            return len(jobs) == 1_000 and all(job.polls > polls.get(job.id, 0) for job in jobs)

        def polled_again():
            polls = {job.id: job.polls for job in shop.exports.jobs.values()}
            airflow.wait_until(partial(all_polled_since, polls), "each job's poll", interval=2)

        airflow.wait_until(partial(all_polled_since, {}), "1,000 deferrals", seconds=3_000, interval=5)
        polled_again()
        airflow.stop("triggerer")
        started = time.monotonic()
        airflow.start("triggerer")
        polled_again()
        family = airflow.processes["triggerer"].family()
        memory = sum(member.memory_info().rss for member in family) / 2**20
        figures = {"Taking them all up after a restart": Figure(time.monotonic() - started, memory)}
        polled_again()
        held = airflow.call("GET", f"{run}/taskInstances?state=deferred&limit=1")["total_entries"]
    blocked = (airflow.home / "triggerer.log").read_text().count("async thread was blocked")
    result = Result("1,000 deferred exports in one triggerer", figures)
    return result.judge("held", held, at_least=1_000).judge("reports of a blocked loop", blocked, at_most=0)


FILL = """
insert into dag_run (dag_id, run_id, run_type, state, run_after, start_date, end_date, updated_at,
                     clear_number, log_template_id)
select 'old', n::text, 'manual', 'success', at, at, at, at, 0, 1
from generate_series(1, 50000) n, lateral (select now() - (n + 6) * interval '10 minutes' as at) t;
insert into task_instance (id, dag_id, run_id, task_id, region_index, state, try_number, max_tries, hostname, unixname,
                           pool, pool_slots, queue, priority_weight, executor_config, start_date, end_date, updated_at)
select gen_random_uuid(), dag_id, run_id, n::text, -1, 'success', 1, 0, '', '',
       'default_pool', 1, 'default', 1, '\\x80057d942e', start_date, end_date, updated_at
from dag_run, generate_series(1, 20) n;
update task_instance set updated_at = now() + interval '1 hour' where dag_id = 'old' and run_id in ('1', '2');
update dag_run set updated_at = now() + interval '1 hour' where run_id in ('1', '2');
analyze;
"""
SWEEP = """
import sys, time
from datetime import UTC, datetime
from bookshop_plugins.audit.sweep import find_outcomes
for _ in range(2):
    started = time.perf_counter()
    found = sum(map(len, find_outcomes(datetime.now(UTC), thorough=sys.argv[1] == "True")))
assert found == 42, found
print(time.perf_counter() - started)
"""


def sweep(bench):
    airflow = AirflowCluster(
        bench.project, bench.stack.folder / "airflow", bench.stack.postgres, bench.project.environment(personal=False)
    )
    airflow.prepare(bench.stack.settings)

    def entry(thorough):
        command = [sys.executable, "-c", SWEEP, str(thorough)]
        finished = subprocess.run(command, env=airflow.environment, stdout=subprocess.PIPE, check=True)
        return Figure(float(finished.stdout.splitlines()[-1]))

    with bench.stack.postgres.as_superuser("airflow") as connection:
        connection.execute(FILL)
    entries = {
        "The usual sweep, every 5 s": partial(entry, False),
        "The thorough one, every 10 min": partial(entry, True),
    }
    return Result("The audit sweep, with 1M task instances in 50,000 runs", bench.in_turn(entries))


RELAY = """
import time
from bookshop_plugins.audit import service, store, sweep
from bookshop_plugins.audit.connections import Connections
from bookshop_plugins.audit.events import event
sweep.find_outcomes = lambda since, thorough: []
with Connections().current().warehouse.connect() as connection:
    store.add(connection, [event("asset_created", None, name="x" * 200) for _ in range(2_000)])
    started = time.perf_counter()
    (audit := service.AuditService()).step()
    audit.stop()
    assert not store.due(connection, 1)
print(time.perf_counter() - started)
"""


def relay(bench):
    def entry(latency):
        bench.stack.standins.catchers.lineage_status = lambda event: time.sleep(latency) or 202
        finished = subprocess.run(
            [sys.executable, "-c", RELAY], env=bench.environment, stdout=subprocess.PIPE, check=True
        )
        return Figure(float(finished.stdout.splitlines()[-1]))

    entries = {f"At {milliseconds} ms a request": partial(entry, milliseconds / 1_000) for milliseconds in (0, 5)}
    return Result("Relaying 2,000 audit events", bench.in_turn(entries))
