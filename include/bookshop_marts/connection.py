"""How a warehouse's libpq parameters reach dbt: a few in its profile, and the rest in the environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bookshop_ingest import libpq_environment

_PROFILE_FIELDS = ("host", "port", "user", "password", "dbname")
# dbt demands a port, and a password even where a certificate is the login.
PROFILE_DEFAULTS: dict[str, Any] = {"port": 5432, "password": ""}


def profile_fields(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that go in dbt's profile."""
    return {name: parameters.get(name, PROFILE_DEFAULTS.get(name, "")) for name in _PROFILE_FIELDS}


def environment_variables(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The other parameters, for which the profile may have no field, as the variables that libpq reads."""
    return libpq_environment({name: value for name, value in parameters.items() if name not in _PROFILE_FIELDS})
