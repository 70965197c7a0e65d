"""What holds for every DAG that ships. None of this needs a service."""

from datetime import timedelta

import pytest
from airflow.dag_processing.dagbag import BundleDagBag
from airflow.sdk import BaseSensorOperator

from bookshop import BookshopExportToWarehouseOperator, BookshopTableOperator
from bookshop_ingest.postgres.ddl import parse_ddl


@pytest.fixture(scope="module")
def dags(project):
    bag = BundleDagBag(project.root / "dags", bundle_path=project.root / "dags")
    assert bag.import_errors == {}
    assert len(bag.dags) >= 7
    return bag.dags


def test_every_dag_has_a_note_and_a_failure_callback(dags):
    assert [name for name, dag in dags.items() if not (dag.doc_md and dag.on_failure_callback)] == []


def test_every_wait_has_a_timeout_of_at_most_a_day(dags):
    tasks = [task for dag in dags.values() for task in dag.tasks]
    timeouts = [timedelta(seconds=task.timeout) for task in tasks if isinstance(task, BaseSensorOperator)]
    timeouts += [task.export_timeout for task in tasks if isinstance(task, BookshopExportToWarehouseOperator)]
    assert max(timeouts) <= timedelta(days=1)


def test_every_table_file_is_found_and_has_one_table(project, dags):
    tables = [task.table for dag in dags.values() for task in dag.tasks if isinstance(task, BookshopTableOperator)]
    assert [table for table in tables if table.endswith(".sql")] == []
    assert all(parse_ddl(file.name, file.read_text()).definition for file in (project.root / "dags/sql").iterdir())


@pytest.mark.parametrize(
    ("mart", "partners"),
    [
        ("daily_web_sales", set()),
        ("daily_sales", {"till_sales"}),
        ("bestsellers", {"till_sales", "catalogue"}),
        ("reorders", {"till_sales", "catalogue", "stock"}),
    ],
)
def test_a_mart_waits_only_for_the_partners_that_it_needs(dags, mart, partners):
    upstream = dags["bookshop_daily"].get_task(f"marts.{mart}_model_build").get_flat_relative_ids(upstream=True)
    assert {name.removeprefix("wait_for_") for name in upstream if name.startswith("wait_for_")} == partners
