"""The dbt project in `include/dbt`, as Cosmos runs it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bookshop_marts.tasks import all_marts_task, marts_group

__all__ = ["all_marts_task", "marts_group"]


def __getattr__(name: str) -> Any:
    """The tasks are imported on demand, so that the command can refresh the graph without Airflow and Cosmos."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module("bookshop_marts.tasks"), name)
