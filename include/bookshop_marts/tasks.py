"""The tasks that build the dbt models."""

from __future__ import annotations

import json
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow.sdk import Asset
from cosmos import DbtTaskGroup, ExecutionConfig, ProjectConfig, RenderConfig, settings
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, TestBehavior
from cosmos.operators.local import DbtBuildLocalOperator

from bookshop import BookshopLoadOperator, HasRowsOperator
from bookshop_ingest.postgres.identifiers import spellings
from bookshop_marts import graph
from bookshop_marts.profile import warehouse_profile

# Cosmos looks on the PATH, which lacks a virtual environment that is not activated.
_DBT = shutil.which("dbt", path=sysconfig.get_path("scripts")) or "dbt"


def marts_group(group_id: str, *, after: Mapping[str, BookshopLoadOperator] | None = None) -> DbtTaskGroup:
    """A task for each model, which builds it, runs its tests and emits its asset.

    :param after: loads, by their feeds' names. A model waits for those whose tables it reads as dbt sources, and for
        a task `check_<name>` that fails if such a load's table is empty.
    """
    file = _graph_file()
    group = DbtTaskGroup(
        group_id=group_id,
        project_config=ProjectConfig(graph.PROJECT, manifest_path=file, install_dbt_deps=False),
        profile_config=warehouse_profile(),
        execution_config=ExecutionConfig(
            dbt_executable_path=_DBT, execution_mode=ExecutionMode.LOCAL, invocation_mode=InvocationMode.DBT_RUNNER
        ),
        render_config=RenderConfig(
            load_method=LoadMode.DBT_MANIFEST,
            test_behavior=TestBehavior.BUILD,
            # Otherwise, on an empty warehouse, a test of two models runs before the second exists.
            should_detach_multiple_parents_tests=True,
            # Cosmos's assets hold the host and port, and so differ between environments.
            emit_datasets=False,
        ),
    )
    project = json.loads(file.read_bytes())
    for node_id, asset in _assets(project).items():
        group.tasks_map[node_id].add_outlets([asset])
    for name, load in (after or {}).items():
        tables = load.written_tables()
        if readers := [group.tasks_map[node] for node in _readers(project, tables) if node in group.tasks_map]:
            load >> HasRowsOperator(task_id=f"check_{name}", table=tables[0], conn_id=load.warehouse_conn_id) >> readers
    return group


def all_marts_task(task_id: str, **kwargs: Any) -> DbtBuildLocalOperator:
    """One task that builds and tests every model, and emits their assets. No other build runs beside it."""
    assets = _assets(json.loads(_graph_file().read_bytes()))
    return DbtBuildLocalOperator(
        task_id=task_id,
        project_dir=str(graph.PROJECT),
        profile_config=warehouse_profile(builds_everything=True),
        invocation_mode=InvocationMode.DBT_RUNNER,
        dbt_executable_path=_DBT,
        install_deps=False,
        emit_datasets=False,
        outlets=[*assets.values(), *kwargs.pop("outlets", ())],
        **kwargs,
    )


def _graph_file() -> Path:
    return graph.current_file(Path(settings.cache_dir), graph.PROJECT)


def _assets(project: Mapping[str, Any]) -> dict[str, Asset]:
    """One for each model that makes a table or a view, by the model's id."""
    return {
        node_id: Asset(f"{node['schema']}.{node['alias']}")
        for node_id, node in project["nodes"].items()
        if node["resource_type"] == "model" and node["config"].get("materialized") != "ephemeral"
    }


def _readers(project: Mapping[str, Any], tables: list[str]) -> list[str]:
    """The ids of the nodes that read any of these tables as a source."""
    names = {("public", *parts)[-2:] for table in tables for parts in spellings(table)}
    sources = {key for key, source in project["sources"].items() if (source["schema"], source["identifier"]) in names}
    return [node_id for node_id, node in project["nodes"].items() if sources.intersection(node["depends_on"]["nodes"])]
