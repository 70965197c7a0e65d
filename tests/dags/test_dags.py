"""What holds for every DAG of the project. None of this needs a service."""

from datetime import timedelta
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import BundleDagBag
from airflow.sdk import BaseSensorOperator

from bookshop import BookshopExportToWarehouseOperator, BookshopTableOperator
from bookshop_feed_tasks import broken_feeds
from bookshop_ingest import parse_ddl

FOLDER = Path(__file__).parents[2] / "dags"


@pytest.fixture(scope="module")
def dags():
    bag = BundleDagBag(FOLDER, bundle_path=FOLDER)
    assert bag.import_errors == {}
    assert bag.dags
    assert broken_feeds(bag.dags.values()) == []
    return bag.dags


def test_every_dag_has_a_note_and_a_failure_callback(dags):
    assert [name for name, dag in dags.items() if not (dag.doc_md and dag.on_failure_callback)] == []


def test_every_wait_has_a_timeout_of_at_most_a_day(dags):
    tasks = [task for dag in dags.values() for task in dag.tasks]
    timeouts = [timedelta(seconds=task.timeout) for task in tasks if isinstance(task, BaseSensorOperator)]
    timeouts += [task.export_timeout for task in tasks if isinstance(task, BookshopExportToWarehouseOperator)]
    assert max(timeouts, default=timedelta()) <= timedelta(days=1)


def test_every_table_file_is_found_and_has_one_table(dags):
    tables = [task.table for dag in dags.values() for task in dag.tasks if isinstance(task, BookshopTableOperator)]
    assert [table for table in tables if table.endswith(".sql")] == []
    assert all(parse_ddl(file.name, file.read_text()).definition for file in FOLDER.glob("sql/*.sql"))
