"""Sending a table of the warehouse on to S3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.sdk import Context

from bookshop.constants import STORAGE_CONN_ID, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.storage import BookshopStorageHook
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.operators.table import BookshopTableOperator
from bookshop.task_context import ledger_task
from bookshop_ingest import Refusal, table_name


class BookshopWarehouseToS3Operator(BookshopTableOperator):
    """Write one state of a table or a view to S3 as Parquet, and return the URL of its manifest.

    Each run has a folder of its own under the prefix, in which an export stays until a later try's is whole.

    :param table: the name of a table or a view, or the `.sql` file that names it (templated)
    :param prefix: a prefix in the connection's bucket, or an `s3://` URL (templated)
    :param conn_id: a connection of type `bookshop_storage` or `aws`
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    """

    template_fields: Sequence[str] = ("table", "prefix")

    def __init__(
        self, *, prefix: str, conn_id: str = STORAGE_CONN_ID, warehouse_conn_id: str = WAREHOUSE_CONN_ID, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.prefix = prefix
        self.conn_id = conn_id
        self.warehouse_conn_id = warehouse_conn_id
        self._folder_url: str | None = None

    def execute(self, context: Context) -> str:
        from bookshop_ingest import Bucket, export_table, folder_for

        with task_errors(), BookshopStorageHook(self.conn_id).open(self.prefix) as (bucket, prefix):
            if not isinstance(bucket, Bucket):
                raise Refusal(f"The connection {self.conn_id} is not for S3; give conn_id= one of type aws")
            self._push_target_for_links(context)
            hook, table = BookshopWarehouseHook(self.warehouse_conn_id), table_name(self._target)
            folder = folder_for(prefix, ledger_task(context))
            export = export_table(hook.as_source(), table, bucket, folder)
        self._folder_url = bucket.url(prefix)
        self.log.info("%s: %d rows in %d files, which %s lists", table, export.rows, export.files, export.manifest_url)
        for note in export.notes:
            self.log.info("note: %s", note)
        return export.manifest_url

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the table that was read and the prefix that was written to."""
        from bookshop import lineage

        hook, table = BookshopWarehouseHook(self.warehouse_conn_id), table_name(self._target)
        return lineage.of_export(hook, table, self._folder_url) if self._folder_url else None

    def _details_for_links(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}
