"""Every feed: its name, and the arguments of its load.

A feed with an `endpoint` reads an API, one with a `prefix` a partner's files, and one with a `source` a database.
Its `table` is a file in `dags/sql`. One with a `schema` mirrors all the tables of that, and needs no file.
"""

from typing import Any

# `bookshop_daily` loads these, and then builds the dbt models that read their tables.
NIGHTLY: dict[str, dict[str, Any]] = {
    "customers": {"endpoint": "customers", "table": "load_customers.sql"},
}

# `bookshop_partner_files` loads these.
HOURLY: dict[str, dict[str, Any]] = {}
