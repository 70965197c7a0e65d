"""The marts as `bookshop_daily` builds them, and with Cosmos's defaults."""

import os

from airflow.sdk import DAG
from cosmos import DbtTaskGroup, ProjectConfig

from bookshop_marts import marts_group
from bookshop_marts.graph import PROJECT
from bookshop_marts.profile import warehouse_profile

with DAG("bench_dbt", schedule=None):
    if os.environ.get("COSMOS_DEFAULTS"):
        DbtTaskGroup(group_id="marts", project_config=ProjectConfig(PROJECT), profile_config=warehouse_profile())
    else:
        marts_group("marts")
