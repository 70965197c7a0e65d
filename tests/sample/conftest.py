"""The tests of the sample: its feeds, its marts and its example DAGs. Delete this folder with the sample.

Their Airflow is laid out as on Astronomer. The image has no `dags/` and cannot be written to, the DAGs come from a
bundle elsewhere, nothing runs as root, OpenLineage is on, and the warehouse takes only TLS with a client's certificate.
"""

import compileall
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress

import pytest

from bookshop_local.postgres import unprivileged
from bookshop_local.project import WAREHOUSE_CONN_ID, Project
from tests.support.airflow import Airflow
from tests.support.browser import browser, window  # noqa: F401
from tests.support.database import Database

DAG_IN_A_SUBFOLDER = """
from airflow.sdk import DAG, task
from bookshop import BookshopApiToWarehouseOperator, BookshopWarehouseHook

with DAG("in_a_subfolder", schedule=None):
    @task
    def create():
        BookshopWarehouseHook().create_table("load_returns.sql")

    create() >> BookshopApiToWarehouseOperator(task_id="load", endpoint="returns", table="load_returns.sql")
"""


def interpreter_for(user):
    """Root's own Python may lie where no other user can reach it. The system's will do, with our packages."""
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        check = [python, "-c", f"import os; os.listdir({sysconfig.get_path('purelib')!r})"]
        with suppress(OSError):
            if subprocess.run(check, capture_output=True, **user).returncode == 0:
                return python
    return pytest.skip("No user but root can run this environment; move the checkout out of root's home")


class HostedAirflow(Airflow):
    preloaded = f"{Airflow.preloaded} cosmos.operators.local dbt.cli.main dbt.adapters.postgres holidays.countries"

    def run_module(self, name, arguments, **options):
        if user := unprivileged():
            for path in [self.home, *self.home.glob("*")]:
                os.chown(path, user["user"], user["group"])
        return super().run_module(name, arguments, interpreter_for(user), **user | {"cwd": self.home} | options)


@pytest.fixture(scope="package")
def secure(stack):
    from tests.support.tls import tls_database

    with tls_database(stack) as parameters:
        yield parameters


@pytest.fixture(scope="package")
def airflow(project, stack, secure):
    image, bundle, home = (stack.folder / name for name in ("image", "bundle/2026-01-01", "hosted"))
    ignored = [line.removeprefix("**/") for line in (project.root / ".dockerignore").read_text().split()]
    shutil.copytree(project.root, image, ignore=shutil.ignore_patterns(*ignored))
    shutil.copytree(image / "dags", bundle), shutil.rmtree(image / "dags")
    for file in (bundle / "bookshop_daily.py", bundle / "bookshop_partner_files.py"):
        # With a start in the past, a scheduled run is due as soon as the DAG is unpaused.
        start = 'start_date=__import__("datetime").datetime(2026, 1, 1), catchup='
        file.write_text(file.read_text().replace("catchup=", start))
    (bundle / "team/nightly").mkdir(parents=True)
    (bundle / "team/nightly/nested.py").write_text(DAG_IN_A_SUBFOLDER)
    # Each task would otherwise compile all that it imports, as it cannot write to the image.
    for folder in ("include", "plugins"):
        compileall.compile_dir(image / folder, quiet=1)
    for path in [image, bundle.parent, *image.rglob("*"), *bundle.parent.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    local = "airflow.dag_processing.bundles.local.LocalDagBundle"
    environment = project.environment(personal=False) | {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join([f"{image}/include", f"{image}/plugins", sysconfig.get_path("purelib")]),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(
            [{"name": "main", "classpath": local, "kwargs": {"path": str(bundle)}}]
        ),
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.25",
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "file", "log_file_path": f"{home}/lineage"}),
    }
    connections = stack.settings["connections"]
    tls = {name: value for name, value in secure.items() if name.startswith("ssl")}
    login = {"schema": secure["dbname"], "login": secure["user"], "password": secure["password"], "extra": tls}
    settings = stack.settings | {
        "connections": connections | {WAREHOUSE_CONN_ID: connections[WAREHOUSE_CONN_ID] | login}
    }
    with HostedAirflow(Project(image, image), home, stack.postgres, environment, database="hosted") as cluster:
        cluster.prepare(settings)
        cluster.start()
        yield cluster


@pytest.fixture
def warehouse(secure):
    return Database(secure)


@pytest.fixture
def catchers(stack):
    return stack.standins.catchers
