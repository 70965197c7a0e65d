"""`bookshop dbt`: dbt, with a profile made from the warehouse's connection."""

from __future__ import annotations

import getpass
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bookshop_ingest import Warehouse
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
    developer = environment.get(DEVELOPER_SETTING) or getpass.getuser()
    with (
        open_warehouse(project, conn_id) as warehouse,
        dbt_settings(project, warehouse, project.home / ".bookshop/dbt", developer) as settings,
    ):
        if status := subprocess.run([*graph.DBT, *arguments], env=environment | settings, check=False).returncode:
            raise CommandError(f"dbt ended with status {status}")


@contextmanager
def dbt_settings(
    project: Project, warehouse: Warehouse, output_folder: Path, developer: str | None = None
) -> Iterator[dict[str, str]]:
    """The environment variables that lead dbt to the project's models, and to a profile for this warehouse.

    :param developer: build in this person's own schemas
    """
    target, schema = target_for(developer)
    parameters = warehouse.current_parameters()
    output = profile_fields(parameters)
    # The password goes by way of the environment, so that it is never written to the profile's file.
    password, output["password"] = output["password"], f"{{{{ env_var('{_PASSWORD_VARIABLE}') }}}}"
    output |= {"type": "postgres", "schema": schema, "port": int(output["port"])}
    with tempfile.TemporaryDirectory() as profiles:
        profile = {"target": target, "outputs": {target: output}}
        Path(profiles, "profiles.yml").write_text(json.dumps({"bookshop": profile}))
        yield environment_variables(parameters) | {
            _PASSWORD_VARIABLE: password,
            "DBT_PROFILES_DIR": profiles,
            "DBT_PROJECT_DIR": os.fspath(project.dbt),
            "DBT_TARGET_PATH": os.fspath(output_folder / "target"),
            "DBT_LOG_PATH": os.fspath(output_folder / "logs"),
        }
