"""Puts the sample project into the wheel, so that `bookshop demo` needs no checkout.

This is a hook and not a setting so that an editable install can skip it. Such an install needs no copy of the sample,
and in the image it would fail for want of `.env`.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SAMPLE = ("dags", "plugins/bookshop_plugin.py", ".env", "airflow_settings.yaml", "include/example_data/erp.sql")


class SampleProjectHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            build_data["force_include"] |= {path: f"bookshop_local/sample/{path}" for path in SAMPLE}
            build_data["force_include"]["include/dbt"] = "bookshop_dbt"
