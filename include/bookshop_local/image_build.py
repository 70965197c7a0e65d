"""The last step of the image's build: `python -m bookshop_local.image_build`."""

from __future__ import annotations

import sys
from importlib.metadata import version

from bookshop_local.installing import install, requirements
from bookshop_marts import graph


def install_beside_airflow() -> None:
    """Install what Bookshop needs and leave the image's Airflow as it is. An unsupported one fails the build."""
    supported = next(each.specifier for each in requirements() if each.name == "apache-airflow")
    if not supported.contains(installed := version("apache-airflow"), prereleases=True):
        sys.exit(f"Bookshop supports Airflow {supported}, and this image has {installed}; choose another Runtime")
    install("--no-cache", f"apache-airflow=={installed}", *requirements(), *requirements("image"))


if __name__ == "__main__":
    install_beside_airflow()
    graph.refresh()
