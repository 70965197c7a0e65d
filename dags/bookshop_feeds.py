"""Every feed: its name, and the arguments of its load. `docs/feeds.md` shows how to add one.

A feed with an `endpoint` reads the shop's API, one with a `prefix` a partner's files, and one with a `source` a
database. Its `table` is a file in `dags/sql`. One with a `schema` mirrors all the tables of that, and needs no file.
"""

from datetime import timedelta
from typing import Any

# The day of the run. It is not `ds`, which a run without a logical date lacks.
TODAY = "{{ dag_run.run_after | ds }}"

# `bookshop_daily` loads these, and then builds the dbt models that read their tables.
NIGHTLY: dict[str, dict[str, Any]] = {
    "orders": {
        "endpoint": "orders",
        "table": "load_orders.sql",
        "children": {"lines": "load_order_lines.sql"},
        "personal": ["ship_name", "ship_email", "ship_address"],
        "full_read_every": timedelta(days=7),
        "expect_every": timedelta(days=4),
    },
    "returns": {
        "endpoint": "returns",
        "table": "load_returns.sql",
        "full_read_every": timedelta(days=7),
        "expect_every": timedelta(days=14),
    },
    "erp": {"conn_id": "erp", "schema": "shop", "into": "erp", "columns": {"staff.ni_number": None}},
    "catalogue": {
        "prefix": "partners/catalogue/",
        "wait_for": f"catalogue-{TODAY}*",
        "table": "load_catalogue.sql",
        "max_rejected": 0.01,
        "expect_every": timedelta(days=8),
    },
    "stock": {
        "prefix": "partners/stock/",
        "wait_for": f"stock-{TODAY}*",
        "table": "load_stock.sql",
        "snapshot": True,
        "history": True,
        "expect_every": timedelta(days=4),
    },
    "till_sales": {
        "prefix": "partners/till_sales/",
        "wait_for": f"till_sales-{TODAY}*",
        "table": "load_till_sales.sql",
        "replace_by": ["sold_on", "store"],
        "expect_every": timedelta(days=4),
    },
}

# Feeds that share settings take them from one place.
SUPPLIERS = {"group": "Suppliers"}

# `bookshop_partner_files` loads these.
HOURLY: dict[str, dict[str, Any]] = {
    "supplier_prices": {
        **SUPPLIERS,
        "prefix": "partners/supplier_prices/",
        "table": "load_supplier_prices.sql",
        "max_rejected": 0.01,
        "encoding": "cp1252",
        "expect_every": timedelta(days=8),
    },
    "reviews": {
        "prefix": "partners/reviews/",
        "table": "load_reviews.sql",
        "columns": {"book.isbn": "isbn"},
        "expect_every": timedelta(days=8),
    },
    "publisher_titles": {
        **SUPPLIERS,
        "prefix": "partners/publisher_titles/",
        "table": "load_publisher_titles.sql",
        "expect_every": timedelta(days=35),
    },
}
