"""Puts the sample project into the wheel, so that `bookshop demo` needs no checkout.

A hook, because an editable install needs none of it, and in the image `.env` is not there to be found.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SAMPLE = ("dags", "plugins/bookshop_plugin.py", ".env", "airflow_settings.yaml")


class SampleProjectHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            build_data["force_include"] |= {path: f"bookshop_local/sample/{path}" for path in SAMPLE}
            build_data["force_include"]["include/dbt"] = "bookshop_dbt"
