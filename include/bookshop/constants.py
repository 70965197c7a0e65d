"""The default connections, and the keys under which tasks leave things for the plugins."""

API_CONN_ID = "bookshop_api_default"
STORAGE_CONN_ID = "bookshop_storage_default"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"
RECEIPT_XCOM = "receipt"
TARGET_XCOM = "target"
EXPORT_STATE_KEY = "bookshop_export"
# A repair's preview, and the key in a run's configuration under which the page confirms that preview's fingerprint.
PREVIEW_XCOM = "preview"
CONFIRMS_CONF = "confirms"
# Of a task's arguments, the API server sees only the template fields. The page knows a load by the first of these.
LOAD_FIELD = "warehouse_conn_id"
FAULT_FIELD = "fault"
