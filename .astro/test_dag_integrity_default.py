"""What `astro dev parse` runs, and with it `astro deploy`: every DAG imports with no service running."""

from pathlib import Path

from airflow.dag_processing.dagbag import BundleDagBag

from bookshop_feed_tasks import broken_feeds


def test_every_dag_imports():
    dags = Path(__file__).parents[1] / "dags"
    bag = BundleDagBag(dags, bundle_path=dags)
    assert bag.import_errors == {}
    assert bag.dags
    faults = broken_feeds(bag.dags.values())
    assert not faults, "\n".join(faults)
