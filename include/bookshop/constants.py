"""The default connections, and the keys under which tasks leave things for the plugins."""

API_CONN_ID = "bookshop_api_default"
STORAGE_CONN_ID = "bookshop_storage_default"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"
RECEIPT_XCOM = "receipt"
TARGET_XCOM = "target"
EXPORT_STATE_KEY = "bookshop_export"
