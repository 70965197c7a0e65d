"""The tasks that build the dbt models."""

from __future__ import annotations

import json
import shutil
import sysconfig
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import Asset
from cosmos import DbtTaskGroup, ExecutionConfig, ProjectConfig, RenderConfig, settings
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, TestBehavior
from cosmos.operators.local import DbtBuildLocalOperator

from bookshop import BookshopMirrorOperator, HasRowsOperator, mirrored_tables
from bookshop.routes import route_of, set_route
from bookshop_feed_tasks import Entry, Load, create_tables, mirror_of, tables_of
from bookshop_ingest import Mirror, spellings
from bookshop_marts import graph
from bookshop_marts.profile import warehouse_profile

# Cosmos looks on the PATH, which lacks a virtual environment that is not activated.
_DBT = shutil.which("dbt", path=sysconfig.get_path("scripts")) or "dbt"


def marts_group(
    group_id: str, *, after: Mapping[str, Load] | None = None, feeds: Mapping[str, Entry] | None = None
) -> DbtTaskGroup:
    """A task for each model, which builds it, runs its tests and emits its asset.

    :param after: loads, by their feeds' names. A model waits for those whose tables it reads as dbt sources, and for
        a task `check_<name>` that fails if such a load's table is empty. A mirror has none, as its tables may be.
    :param feeds: all the project's feeds. For one that loads in another DAG, a task `create_<name>` makes its tables
        if they are missing, before a model reads them.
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
    loads, assets = after or {}, _assets(project)
    tables = {name: load.written_tables() for name, load in loads.items()}
    tables |= {name: tables_of(entry, group.dag) for name, entry in (feeds or {}).items() if name not in loads}
    mirrors = {name: mirror for name, entry in (feeds or {}).items() if (mirror := mirror_of(entry))}
    mirrors |= {name: load.mirror for name, load in loads.items() if isinstance(load, BookshopMirrorOperator)}
    tables |= {name: _mirrored_sources(project, mirror) for name, mirror in mirrors.items()}
    sources = _source_assets(project, [table for written in tables.values() for table in written])
    inputs = {node_id: _direct_inputs(project, node_id) for node_id in group.tasks_map}
    readable = assets | sources
    for node_id, asset in assets.items():
        group.tasks_map[node_id].add_outlets([asset])
        group.tasks_map[node_id].add_inlets([readable[each] for each in sorted(inputs[node_id]) if each in readable])
    for name, written in tables.items():
        written_sources = {key for key, asset in sources.items() if asset.name in written}
        readers = [task for node, task in group.tasks_map.items() if written_sources & inputs[node]]
        load = loads.get(name)
        if isinstance(load, BookshopMirrorOperator):
            load.add_outlets(Asset(table) for table in written if Asset(table) not in load.outlets)
            load >> readers
        elif readers and load:
            _check_after(load, name, written[0]) >> readers
        elif readers and feeds:
            create = partial(create_tables, feeds[name])
            PythonOperator(task_id=f"create_{name}", python_callable=create) >> readers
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
    """An asset for each model that makes a table or a view, by the model's id."""
    return {
        node_id: Asset(f"{node['schema']}.{node['alias']}")
        for node_id, node in project["nodes"].items()
        if node["resource_type"] == "model" and node["config"].get("materialized") != "ephemeral"
    }


def _source_assets(project: Mapping[str, Any], tables: list[str]) -> dict[str, Asset]:
    """An asset for each dbt source, by its id. If a feed writes the table, the asset has the feed's name for it."""
    written = {("public", *parts)[-2:]: table for table in tables for parts in spellings(table)}
    places = {key: (source["schema"], source["identifier"]) for key, source in project["sources"].items()}
    return {key: Asset(written.get(place, ".".join(place))) for key, place in places.items()}


def _mirrored_sources(project: Mapping[str, Any], mirror: Mirror) -> list[str]:
    """The tables and histories of a mirror that dbt knows as sources."""
    names = {source["identifier"] for source in project["sources"].values() if source["schema"] == mirror.into}
    owners = {name.removesuffix("_history") for name in names}
    written = mirrored_tables(mirror, sorted(names | owners))
    return [table for table in dict.fromkeys(written) if spellings(table)[0][-1] in names]


def _direct_inputs(project: Mapping[str, Any], node_id: str) -> set[str]:
    """The ids of what a node reads. An ephemeral model has no table, so what that reads counts as well."""
    inputs = set(project["nodes"].get(node_id, {}).get("depends_on", {}).get("nodes", ()))
    for each in list(inputs):
        if project["nodes"].get(each, {}).get("config", {}).get("materialized") == "ephemeral":
            inputs |= _direct_inputs(project, each)
    return inputs


def _check_after(load: Load, name: str, table: str) -> HasRowsOperator:
    """Add a task after a load that fails if the load's table is empty."""
    check = HasRowsOperator(
        task_id=f"check_{name}", table=table, conn_id=load.warehouse_conn_id, task_group=load.task_group
    )
    set_route(check, route_of(load))
    load >> check
    return check
