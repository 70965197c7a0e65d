"""Puts the sample project into the wheel, so that `bookshop init` and `bookshop demo` need no checkout.

This is a hook and not a setting so that an editable install can skip it. Such an install needs no copy of the sample,
and in the image it would fail for want of `.env`.
"""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SampleProjectHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        shipped = runpy.run_path(str(Path(self.root, "include/bookshop_local/shipped.py")))
        whole = shipped["SAMPLE_PATHS"]
        others = [file for file in shipped["SHARED_FILES"] if not any(map(Path(file).is_relative_to, whole))]
        build_data["force_include"] |= {path: f"bookshop_local/sample/{path}" for path in (*whole, *others)}
