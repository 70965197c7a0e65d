"""One real Airflow for all these tests, with the DAGs in ./dags and the project's repair form."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from bookshop_plugins.urls import framed, view_path
from tests.support.airflow import Airflow, run_id
from tests.support.browser import browser, window  # noqa: F401
from tests.support.database import Database

HERE = Path(__file__).parent


def pytest_collection_modifyitems(items):
    for item in items:
        if HERE in item.path.parents:
            item.add_marker(pytest.mark.scheduler)


@pytest.fixture(scope="package")
def airflow(project, stack):
    folders = {"repair": stack.folder / "repair", "tests": HERE / "dags", "scratch": stack.folder / "scratch"}
    folders["scratch"].mkdir(), folders["repair"].mkdir()
    shutil.copy(project.root / "dags/bookshop_repair.py", folders["repair"])
    bundle = "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [{"name": name, "classpath": bundle, "kwargs": {"path": str(path)}} for name, path in folders.items()]
    bundles[-1]["kwargs"]["refresh_interval"] = 2
    environment = project.environment(personal=False) | {
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.scheduler.auth_manager.ViewerMayNotReadPrivateDags",
        "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(bundles),
        "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "2",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.25",
    }
    with Airflow(project, stack.folder / "airflow", stack.postgres, environment) as cluster:
        cluster.prepare(stack.settings)
        cluster.start()
        yield cluster


@pytest.fixture(scope="package")
def warehouse(stack):
    return Database(stack.warehouse)


@pytest.fixture
def catchers(stack):
    return stack.standins.catchers


@pytest.fixture
def visit(airflow):
    def get(view, user="admin", **query):
        headers = {"Authorization": f"Bearer {airflow.token(user)}"} if user else {}
        return httpx.get(f"{airflow.url}/{view_path(view, **query)}", headers=headers, timeout=30)

    return get


@pytest.fixture
def show(airflow, browser):  # noqa: F811
    """Opens a view or, given a run, its task's tab, without Airflow's UI, which takes seconds to draw."""

    def go(view="", run=None, **query):
        if run:
            view, query = "task", {"dag_id": run.split("/")[1], "run_id": run_id(run), "task_id": "load"}
        browser.goto(f"{airflow.url}/{view_path(view, **query)}")
        return browser

    return go


@pytest.fixture
def show_in_airflow(airflow, browser):  # noqa: F811
    """Opens the same inside Airflow's UI."""

    def go(view="", run=None, **query):
        tab = run and f"dags/{run.split('/')[1]}/runs/{run_id(run)}/tasks/load/plugin/bookshop-loads"
        browser.goto(f"{airflow.url}/{tab or framed(view_path(view, **query))}")
        page = browser.frame_locator("iframe")
        page.locator("h1").wait_for()
        return page

    return go


@pytest.fixture(scope="package")
def put(stack):
    return lambda name, text: stack.standins.storage.put(f"tests/{name}", text.encode(), datetime.now(UTC))
