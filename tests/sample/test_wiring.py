"""How the sample's DAGs are put together. None of this needs a service."""

import pytest
from airflow.dag_processing.dagbag import BundleDagBag


@pytest.fixture(scope="module")
def dags(project):
    return BundleDagBag(project.root / "dags", bundle_path=project.root / "dags").dags


@pytest.mark.parametrize(
    ("mart", "partners"),
    [
        ("daily_web_sales", set()),
        ("daily_sales", {"till_sales"}),
        ("bestsellers", {"till_sales", "catalogue"}),
        ("stock_outs", {"stock"}),
        ("reorders", {"till_sales", "catalogue", "stock"}),
    ],
)
def test_a_mart_waits_only_for_the_partners_that_it_needs(dags, mart, partners):
    upstream = dags["bookshop_daily"].get_task(f"marts.{mart}_model_build").get_flat_relative_ids(upstream=True)
    assert {name.removeprefix("wait_for_") for name in upstream if name.startswith("wait_for_")} == partners
