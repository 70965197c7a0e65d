"""The dbt project in `include/dbt`, as Cosmos runs it."""

from __future__ import annotations

import shutil
import sysconfig
from pathlib import Path
from typing import Any

from airflow.sdk.execution_time import task_runner
from cosmos import DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig, settings
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, TestBehavior
from cosmos.operators.local import DbtBuildLocalOperator
from cosmos.profiles import PostgresUserPasswordProfileMapping

from bookshop import WAREHOUSE_CONN_ID

_HERE = Path(__file__).parent
# In site-packages the name `dbt` is taken, so the wheel has the project under another.
PROJECT = _HERE / "bookshop_dbt" if (_HERE / "bookshop_dbt").is_dir() else _HERE / "dbt"
# Cosmos looks on the PATH, which lacks a virtual environment that is not activated.
DBT = shutil.which("dbt", path=sysconfig.get_path("scripts")) or "dbt"
PROFILE = ProfileConfig(
    profile_name="bookshop",
    target_name="warehouse",
    # Explicit, because Cosmos would not choose a mapping for the type `bookshop_warehouse`.
    profile_mapping=PostgresUserPasswordProfileMapping(conn_id=WAREHOUSE_CONN_ID, profile_args={"schema": "marts"}),
)

# Cosmos keeps its list of models in an Airflow variable. A DAG that is imported outside Airflow's own
# processes, as by a test or `astro dev parse`, has no database to ask for it.
if not hasattr(task_runner, "SUPERVISOR_COMMS"):
    settings.enable_cache_dbt_ls = False


def marts_group(group_id: str) -> DbtTaskGroup:
    """A task for each model, which builds it and runs its tests."""
    return DbtTaskGroup(
        group_id=group_id,
        project_config=ProjectConfig(PROJECT, install_dbt_deps=False),
        profile_config=PROFILE,
        execution_config=ExecutionConfig(
            dbt_executable_path=DBT, execution_mode=ExecutionMode.LOCAL, invocation_mode=InvocationMode.DBT_RUNNER
        ),
        render_config=RenderConfig(
            dbt_executable_path=DBT,
            invocation_mode=InvocationMode.SUBPROCESS,
            # A manifest would silently omit a model that is newer than it.
            load_method=LoadMode.DBT_LS,
            test_behavior=TestBehavior.BUILD,
            # Otherwise, on an empty warehouse, a test of two models runs before the second exists.
            should_detach_multiple_parents_tests=True,
            # Cosmos's assets hold the host and port, and so differ between environments.
            emit_datasets=False,
        ),
    )


def all_marts_task(task_id: str, **kwargs: Any) -> DbtBuildLocalOperator:
    """One task that builds and tests every model."""
    return DbtBuildLocalOperator(
        task_id=task_id,
        project_dir=str(PROJECT),
        profile_config=PROFILE,
        invocation_mode=InvocationMode.DBT_RUNNER,
        dbt_executable_path=DBT,
        install_deps=False,
        emit_datasets=False,
        **kwargs,
    )
