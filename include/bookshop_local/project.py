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

PROGRAM = os.environ.get("BOOKSHOP_PROGRAM", "bookshop")  # ./dev gives its own name.
API_CONN_ID = "bookshop_api_default"
ERP_CONN_ID = "erp"
ERP_DATA = "include/example_data/erp.sql"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"

_HERE = Path(__file__).parent
_FIELDS = {
    "conn_type": "conn_type",
    **{f"conn_{name}": name for name in ("host", "schema", "login", "password", "port")},
}


@dataclass(frozen=True)
class Project:
    """Where a project's files are.

    :param root: where the DAGs and the settings are: the checkout, or the wheel's copy of them
    :param home: where the user's own state and `.env.local` are
    """

    root: Path
    home: Path

    @classmethod
    def find(cls) -> Project:
        if (_HERE / "sample").is_dir():
            return cls(_HERE / "sample", Path.cwd())
        return cls(_HERE.parents[1], _HERE.parents[1])

    @property
    def is_checkout(self) -> bool:
        return self.root == self.home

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
        return shell | _read_env(self.root / ".env") | (self.personal_settings() if personal else {})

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
