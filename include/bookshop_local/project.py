"""The project's files, as the local stack reads them."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bookshop_local.errors import CommandError
from bookshop_local.shipped import IS_CHECKOUT, SAMPLE_ROOT
from bookshop_local.standin.examples import EXAMPLES_FOLDER, Examples
from bookshop_marts.project_root import DBT_FOLDER, PROJECT_SETTING, find_root

PROGRAM = os.environ.get("BOOKSHOP_PROGRAM", "bookshop")  # ./dev gives its own name.
API_CONN_ID = "bookshop_api_default"
ERP_CONN_ID = "erp"
ERP_DATA = f"{EXAMPLES_FOLDER}/erp.sql"
STORAGE_CONN_ID = "bookshop_storage_default"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"

_FIELDS = {
    "conn_type": "conn_type",
    **{f"conn_{name}": name for name in ("host", "schema", "login", "password", "port")},
}


@dataclass(frozen=True)
class Project:
    """Where a project's files are.

    :param root: where the DAGs and the settings are: a team's project, Bookshop's checkout, or the wheel's sample
    :param home: where the user's own state and `.env.local` are
    """

    root: Path
    home: Path

    @classmethod
    def find(cls) -> Project:
        """The project at hand or, outside any, the sample."""
        if root := find_root():
            return cls(root, root)
        return cls(SAMPLE_ROOT, SAMPLE_ROOT if IS_CHECKOUT else Path.cwd())

    @property
    def is_editable(self) -> bool:
        """Whether its files are the user's to change, as the wheel's copy of the sample is not."""
        return self.root == self.home

    @property
    def is_sample(self) -> bool:
        return self.root.resolve() == SAMPLE_ROOT.resolve()

    @property
    def dbt(self) -> Path:
        return self.root / DBT_FOLDER

    @property
    def examples(self) -> Examples:
        return Examples(self.root, with_sample=self.is_sample)

    @property
    def state(self) -> Path:
        """What `up` and `load` keep between runs."""
        if os.geteuid() != 0:
            return self.home / ".bookshop"
        # PostgreSQL will not run as root, and its user may be unable to reach root's checkout.
        return Path("/var/tmp", f"bookshop-{hashlib.sha256(bytes(self.home)).hexdigest()[:12]}")

    def environment(self, *, personal: bool) -> dict[str, str]:
        """The variables for a child process: the shell's, less any of Airflow, AWS, dbt or libpq, and then `.env`.

        :param personal: take in `.env.local` and the shell's own settings, which may name real systems
        """
        foreign = ("AIRFLOW", "AWS_", "DBT_", "PG")
        shell = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        own = _read_env(self.root / ".env") | {PROJECT_SETTING: str(self.root)}
        return shell | own | (self.personal_settings() if personal else {})

    def personal_settings(self) -> dict[str, str]:
        shell = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("AIRFLOW_CONN_", "AIRFLOW_VAR_", "AWS_"))
        }
        return _read_env(self.home / ".env.local") | shell

    def settings(self, addresses: dict[str, int]) -> dict[str, Any]:
        """`airflow_settings.yaml`, with each container's `host:port` moved to a port on loopback."""
        try:
            settings = yaml.safe_load((self.root / "airflow_settings.yaml").read_text("utf-8"))["airflow"]
        except yaml.YAMLError as error:
            raise CommandError(f"airflow_settings.yaml is not valid YAML; correct it.\n{error}") from None
        return {
            "connections": {entry["conn_id"]: _connection(entry, addresses) for entry in settings["connections"]},
            "pools": settings.get("pools") or [],
            "variables": {each["variable_name"]: each["variable_value"] for each in settings.get("variables") or []},
        }


def _read_env(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values  # The command can then say which extra is missing.

    return {name: value or "" for name, value in dotenv_values(path, interpolate=False).items()}


def _connection(entry: dict[str, Any], addresses: dict[str, int]) -> dict[str, Any]:
    connection = {name: entry[key] for key, name in _FIELDS.items() if entry.get(key)}
    connection["extra"] = json.loads(entry.get("conn_extra") or "{}")
    if port := addresses.get(f"{connection.get('host')}:{connection.get('port')}"):
        connection |= {"host": "127.0.0.1", "port": port}
    text = json.dumps(connection)
    for address, port in addresses.items():
        text = text.replace(f"//{address}", f"//127.0.0.1:{port}")
    return dict(json.loads(text))
