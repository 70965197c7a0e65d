"""The files of Bookshop's own project that its wheel carries. The wheel's build reads this, so it imports little."""

from __future__ import annotations

from pathlib import Path

_HERE = Path(__file__).parent
IS_CHECKOUT = not (_HERE / "sample").is_dir()
# The sample project: the checkout, or the wheel's copy of it.
SAMPLE_ROOT = _HERE.parents[1] if IS_CHECKOUT else _HERE / "sample"

# `init` copies these into a new project.
SHARED_FILES = (
    ".astro/config.yaml",
    ".astro/test_dag_integrity_default.py",
    ".dockerignore",
    ".env",
    ".gitignore",
    "Dockerfile",
    "airflow_settings.yaml",
    "dags/bookshop_daily.py",
    "dags/bookshop_partner_files.py",
    "dags/bookshop_repair.py",
    "dev",
    "docker-compose.override.yml",
    "include/dbt/macros/schemas.sql",
    "packages.txt",
    "plugins/bookshop_plugin.py",
    "tests/dags/test_dags.py",
)
# Outside any project, the command runs the sample from these. `./dev` installs the versions in constraints.txt.
SAMPLE_PATHS = ("constraints.txt", "dags", "include/dbt", "include/example_data")
