"""The last step of the image's build: `python -m bookshop_local.image_build`."""

from __future__ import annotations

import sys
from importlib.metadata import requires, version

from packaging.requirements import Requirement

from bookshop_marts import graph


def refuse_other_airflow() -> None:
    """Fail the build on an unsupported Airflow. The project is installed with `--no-deps`, so pip does not check."""
    declared = map(Requirement, requires("airflow-provider-bookshop") or ())
    supported = next(each.specifier for each in declared if each.name == "apache-airflow")
    if not supported.contains(installed := version("apache-airflow"), prereleases=True):
        sys.exit(f"Bookshop supports Airflow {supported}, and this image has {installed}; choose another Runtime")


if __name__ == "__main__":
    refuse_other_airflow()
    graph.refresh()
