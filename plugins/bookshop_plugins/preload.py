"""Imports dbt once in a scheduler that forks its tasks, which saves each dbt task over a second."""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from typing import Any

from airflow.listeners import hookimpl
from airflow.sdk import conf

_MODULES = ("dbt.cli.main", "dbt.adapters.postgres", "cosmos.airflow.task_group", "cosmos.operators.local")


@hookimpl
def on_starting(component: Any) -> None:
    # Airflow calls this before the job knows its own type, so only the command can tell.
    if sys.argv[1:2] == ["scheduler"] and "LocalExecutor" in conf.get("core", "executor"):
        with suppress(Exception):  # Without dbt there is nothing to save. With a broken one, its tasks will say so.
            for module in _MODULES:
                importlib.import_module(module)
