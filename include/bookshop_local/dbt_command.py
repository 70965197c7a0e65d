"""`bookshop dbt`: dbt, with a profile made from the warehouse's connection."""

from __future__ import annotations

import getpass
import json
import os
import subprocess
import tempfile
from pathlib import Path

from bookshop_ingest.postgres.database import libpq_environment
from bookshop_local.connections import open_warehouse
from bookshop_local.errors import CommandError
from bookshop_local.project import Project
from bookshop_marts import graph
from bookshop_marts.target import DEVELOPER_SETTING, target_for

_IN_PROFILE = ("host", "port", "user", "dbname")
# dbt keeps a variable with this prefix out of its logs.
_PASSWORD = "DBT_ENV_SECRET_PASSWORD"


def dbt(project: Project, conn_id: str, arguments: list[str]) -> None:
    """It always builds in the developer's own schemas, so it cannot touch the marts that others read."""
    environment = project.environment(personal=True)
    target, schema = target_for(environment.get(DEVELOPER_SETTING) or getpass.getuser())
    with open_warehouse(project, conn_id) as warehouse, tempfile.TemporaryDirectory() as profiles:
        parameters = {"port": 5432, **warehouse.current_parameters()}
        output = {name: parameters.pop(name, "") for name in _IN_PROFILE}
        output |= {"type": "postgres", "schema": schema, "password": f"{{{{ env_var('{_PASSWORD}') }}}}"}
        profile = {"target": target, "outputs": {target: output | {"port": int(output["port"])}}}
        Path(profiles, "profiles.yml").write_text(json.dumps({"bookshop": profile}))
        environment[_PASSWORD] = parameters.pop("password", "")
        environment |= libpq_environment(parameters) | {
            "DBT_PROFILES_DIR": profiles,
            "DBT_PROJECT_DIR": os.fspath(graph.PROJECT),
            "DBT_TARGET_PATH": os.fspath(project.home / ".bookshop/dbt/target"),
            "DBT_LOG_PATH": os.fspath(project.home / ".bookshop/dbt/logs"),
        }
        if status := subprocess.run([*graph.DBT, *arguments], env=environment, check=False).returncode:
            raise CommandError(f"dbt ended with status {status}")
