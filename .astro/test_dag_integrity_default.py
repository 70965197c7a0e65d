"""What `astro dev parse` runs, and with it `astro deploy`: every DAG imports with no service running."""

from pathlib import Path

from airflow.dag_processing.dagbag import DagBag


def test_every_dag_imports():
    bag = DagBag(Path(__file__).parents[1] / "dags")
    assert bag.import_errors == {}
    assert bag.dags
