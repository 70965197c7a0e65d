import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import psutil
from cryptography.fernet import Fernet

from bookshop_local.airflow_cluster import AirflowCluster


def run_id(run):
    return unquote(run.rpartition("/")[2])


class Airflow(AirflowCluster):
    """With what a user does in the UI. A run is its path in the REST API."""

    preloaded = "bookshop_ingest.feeds.api bookshop_ingest.feeds.files boto3 airflow.providers.amazon.aws.hooks.s3"

    def launch(self, name, arguments, **environment):
        """Importing its libraries would take each task longer than its work does. The demo's tests run without this."""
        if not (self.home / "warm_airflow.py").exists():  # Another component may be reading it.
            shutil.copy(Path(__file__).with_name("warm_airflow.py"), self.home)
        environment = self.environment | environment | {"PRELOADED_MODULES": self.preloaded * (name == "scheduler")}
        self.processes[name] = self.run_module(name, ["warm_airflow", *arguments], env=environment)

    def sign_in(self, tab):
        tab.locator("input[name=username]").fill("admin")
        tab.locator("input[name=password]").fill(self.password)
        tab.locator("button[type=submit]").click()

    def states(self, run):
        return {
            task["task_id"] + (f"[{task['map_index']}]" if task["map_index"] >= 0 else ""): task["state"]
            for task in self.tasks(run)
        }

    def await_state(self, run, task, *states):
        self.wait_until(lambda: self.states(run).get(task) in states, f"{task} to be {states}", seconds=120)

    def finish(self, run, expected="success"):
        outcome = self.wait_until(lambda: self.outcome(run), run, seconds=240, interval=1)
        assert outcome == expected, self.states(run)
        return run

    def mark(self, run, task, state):
        self.call("PATCH", f"{run}/taskInstances/{task}", new_state=state)

    def clear(self, run, task):
        body = {"dag_run_id": run_id(run), "task_ids": [task], "dry_run": False, "only_failed": False}
        self.call("POST", f"dags/{run.split('/')[1]}/clearTaskInstances", **body)

    def ask_for_a_parse(self, dag_id):
        """Airflow answers 409 if one has been asked for already, which is as good."""
        self.http.put(f"parseDagFile/{self.call('GET', f'dags/{dag_id}')['file_token']}")

    def xcom(self, run, task, key="return_value"):
        return self.call("GET", f"{run}/taskInstances/{task}/xcomEntries/{key}")["value"]

    def links(self, run, task, map_index=-1):
        return self.call("GET", f"{run}/taskInstances/{task}/links?map_index={map_index}")["extra_links"]

    def query(self, sql, parameters=None):
        with self.postgres.as_superuser(self.database) as connection:
            return connection.execute(sql, parameters).fetchall()

    def decrypt(self, stored):
        return Fernet(self.environment["AIRFLOW__CORE__FERNET_KEY"]).decrypt(stored)

    def task_process(self, run, task):
        """The process of a running task, which is one of this cluster's own."""
        pid = self.call("GET", f"{run}/taskInstances/{task}")["pid"]
        assert pid in [member.pid for process in self.processes.values() for member in process.family()]
        return psutil.Process(pid)

    @contextmanager
    def warehouse_down(self):
        with self.postgres.as_superuser() as connection:
            connection.execute("alter database warehouse allow_connections false")
            connection.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = 'warehouse'")
            try:
                yield
            finally:
                connection.execute("alter database warehouse allow_connections true")
