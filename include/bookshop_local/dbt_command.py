"""`bookshop dbt`: dbt, with a profile made from the warehouse's connection."""

from __future__ import annotations

import getpass
import json
import os
import subprocess
import tempfile
from pathlib import Path

from bookshop_local.connections import open_warehouse
from bookshop_local.errors import CommandError
from bookshop_local.project import Project
from bookshop_marts import graph
from bookshop_marts.connection import environment_variables, profile_fields
from bookshop_marts.target import DEVELOPER_SETTING, target_for

# dbt keeps a variable with this prefix out of its logs.
_PASSWORD_VARIABLE = "DBT_ENV_SECRET_PASSWORD"


def dbt(project: Project, conn_id: str, arguments: list[str]) -> None:
    """Run dbt in the developer's own schemas, so that it cannot touch the marts that others read."""
    environment = project.environment(personal=True)
    target, schema = target_for(environment.get(DEVELOPER_SETTING) or getpass.getuser())
    with open_warehouse(project, conn_id) as warehouse, tempfile.TemporaryDirectory() as profiles:
        parameters = warehouse.current_parameters()
        output = profile_fields(parameters)
        # The password goes by way of the environment, so that it is never written to the profile's file.
        environment[_PASSWORD_VARIABLE], output["password"] = (
            output["password"],
            f"{{{{ env_var('{_PASSWORD_VARIABLE}') }}}}",
        )
        output |= {"type": "postgres", "schema": schema, "port": int(output["port"])}
        profile = {"target": target, "outputs": {target: output}}
        Path(profiles, "profiles.yml").write_text(json.dumps({"bookshop": profile}))
        environment |= environment_variables(parameters) | {
            "DBT_PROFILES_DIR": profiles,
            "DBT_PROJECT_DIR": os.fspath(graph.PROJECT),
            "DBT_TARGET_PATH": os.fspath(project.home / ".bookshop/dbt/target"),
            "DBT_LOG_PATH": os.fspath(project.home / ".bookshop/dbt/logs"),
        }
        if status := subprocess.run([*graph.DBT, *arguments], env=environment, check=False).returncode:
            raise CommandError(f"dbt ended with status {status}")
