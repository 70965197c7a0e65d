"""Prepares the scheduler and the triggerer before they fork."""

from __future__ import annotations

import gc
import importlib
import sys
from contextlib import suppress
from typing import Any

from airflow.listeners import hookimpl
from airflow.sdk import conf

_DBT_MODULES = ("dbt.cli.main", "dbt.adapters.postgres", "cosmos.airflow.task_group", "cosmos.operators.local")


@hookimpl
def on_starting(component: Any) -> None:
    # Airflow calls this before the job knows its own type, so only the command can tell.
    command = sys.argv[1:2]
    if command == ["scheduler"] and "LocalExecutor" in conf.get("core", "executor"):
        _import_dbt()
    elif command == ["triggerer"]:
        # Otherwise each full collection walks all of Airflow's modules, and blocks the event loop meanwhile.
        gc.freeze()


def _import_dbt() -> None:
    """Once for all forked tasks, which saves each over a second."""
    with suppress(Exception):  # Without dbt there is nothing to save. With a broken one, its tasks will say so.
        for module in _DBT_MODULES:
            importlib.import_module(module)
