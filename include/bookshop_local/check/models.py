"""Builds and tests the dbt models, on the tables that the feeds' examples have filled."""

from __future__ import annotations

import json
import subprocess
import textwrap
from pathlib import Path

from bookshop_ingest import Warehouse
from bookshop_local.check.findings import Findings
from bookshop_local.dbt_command import dbt_settings
from bookshop_local.project import Project
from bookshop_marts import graph


def check_models(project: Project, warehouse: Warehouse, folder: Path, without_tables: list[str]) -> Findings:
    """Run `dbt build`, less the models that read a table which could not be made.

    :param without_tables: those tables, as `schema.table` or `schema.*`
    """
    findings, command = Findings("Models and their tests"), [*graph.DBT, "build", "--quiet", "--no-use-colors"]
    if without_tables and (sources := _sources_among(project, folder, without_tables)):
        command += ["--exclude", *(f"source:{source}+" for source in sources)]
        findings.notes.append(f"The models that read these sources were not built: {', '.join(sources)}")
    with dbt_settings(project, warehouse, folder) as settings:
        environment = project.environment(personal=False) | settings
        finished = subprocess.run(
            [*command, "--threads=4"], env=environment, capture_output=True, text=True, check=False
        )
    results_file = folder / "target/run_results.json"
    results = json.loads(results_file.read_bytes())["results"] if results_file.exists() else []
    findings.checked = len(results)
    for result in results:
        if result["status"] in ("error", "fail"):
            kind, _, name, *_ = result["unique_id"].split(".")
            findings.faults.append(f"{kind} {name}:\n{textwrap.indent(result['message'] or '', '  ')}")
    if finished.returncode and not findings.faults:
        raise graph.BrokenProject(f"dbt cannot build {project.dbt}:\n{finished.stdout}{finished.stderr}")
    return findings


def _sources_among(project: Project, cache: Path, tables: list[str]) -> list[str]:
    """The dbt sources that are one of these tables, each as `source.table`."""
    sources = json.loads(graph.current_file(cache, project.dbt).read_bytes())["sources"]
    return [
        source_id.split(".", 2)[2]
        for source_id, source in sources.items()
        if {f"{source['schema']}.{source['identifier']}", f"{source['schema']}.*", source["identifier"]} & set(tables)
    ]
