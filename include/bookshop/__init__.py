"""Bookshop's hooks, operators and triggers, which connect Airflow to the engine in `bookshop_ingest`.

Every parse of a DAG imports this package, so what needs Arrow or boto3 is imported inside the function that uses it.
docs/reference.md describes each argument.
"""

import sys

from bookshop.constants import (
    API_CONN_ID,
    EXPORT_STATE_KEY,
    RECEIPT_XCOM,
    STORAGE_CONN_ID,
    TARGET_XCOM,
    WAREHOUSE_CONN_ID,
)
from bookshop.hooks.api import BookshopApiHook
from bookshop.hooks.databases import source_database
from bookshop.hooks.pgp import BookshopPgpHook, pgp_keys
from bookshop.hooks.storage import BookshopStorageHook
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.operators.api import BookshopApiToWarehouseOperator
from bookshop.operators.checks import BookshopCheckOperator, CountRowsOperator, HasRowsOperator
from bookshop.operators.export import BookshopExportToWarehouseOperator
from bookshop.operators.files import BookshopFilesToWarehouseOperator
from bookshop.operators.incremental import BookshopIncrementalOperator
from bookshop.operators.load import BookshopLoadOperator
from bookshop.operators.mirror import BookshopMirrorOperator
from bookshop.operators.sql import BookshopSqlToWarehouseOperator
from bookshop.operators.table import BookshopTableOperator
from bookshop.operators.to_s3 import BookshopWarehouseToS3Operator
from bookshop.sensors import BookshopFileSensor
from bookshop.tables import mirrored_tables, sql_folders, written_tables
from bookshop.task_context import triggering_user
from bookshop.triggers import BookshopExportTrigger, BookshopFileTrigger

__all__ = [
    "API_CONN_ID",
    "EXPORT_STATE_KEY",
    "RECEIPT_XCOM",
    "STORAGE_CONN_ID",
    "TARGET_XCOM",
    "WAREHOUSE_CONN_ID",
    "BookshopApiHook",
    "BookshopApiToWarehouseOperator",
    "BookshopCheckOperator",
    "BookshopExportToWarehouseOperator",
    "BookshopExportTrigger",
    "BookshopFileSensor",
    "BookshopFileTrigger",
    "BookshopFilesToWarehouseOperator",
    "BookshopIncrementalOperator",
    "BookshopLoadOperator",
    "BookshopMirrorOperator",
    "BookshopPgpHook",
    "BookshopSqlToWarehouseOperator",
    "BookshopStorageHook",
    "BookshopTableOperator",
    "BookshopWarehouseHook",
    "BookshopWarehouseToS3Operator",
    "CountRowsOperator",
    "HasRowsOperator",
    "mirrored_tables",
    "pgp_keys",
    "source_database",
    "sql_folders",
    "triggering_user",
    "written_tables",
]

if __name__ == "bookshop":
    # Airflow stores a class by its module and its name, and matches a plugin's links to tasks by them. So each class
    # goes by `bookshop.Name`, whichever file defines it.
    for _name in __all__:
        if isinstance(_public := globals()[_name], type):
            _public.__module__ = __name__
else:
    # This was imported as `include.bookshop`, which must be the same module as `bookshop`.
    sys.modules[__name__] = sys.modules["bookshop"]
