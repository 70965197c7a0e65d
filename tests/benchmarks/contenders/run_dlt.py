"""dlt at its fastest: Arrow batches, Parquet files through ADBC, a table of its own with no index, and no telemetry."""

import os
import re

import boto3
import dlt
import pyarrow as pa
import pyarrow.csv
import timing
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.auth import BearerTokenAuth
from dlt.sources.helpers.rest_client.paginators import JSONResponseCursorPaginator
from dlt.sources.sql_database import sql_database, sql_table
from sqlalchemy import create_engine

BLOCK_BYTES = 2**23
TYPES = {
    "isbn": pa.string(),
    **dict.fromkeys(("unit_price", "balance"), pa.decimal128(10, 2)),
    **dict.fromkeys(("joined_at", "updated_at"), pa.timestamp("us", "UTC")),
}
HINTS = {"order_date": {"data_type": "date"}, "unit_price": {"data_type": "decimal", "precision": 10, "scale": 2}}


def merge(batches, table, strategy, key="order_id", **hints):
    schema, name = table.split(".")
    destination = dlt.destinations.postgres(os.environ["WAREHOUSE_URL"], create_indexes=False)
    pipeline = dlt.pipeline("bench", os.environ["DLT_DATA_DIR"], destination=destination, dataset_name=schema)
    disposition = {"disposition": "merge", "strategy": strategy}
    resource = dlt.resource(batches, name=name, primary_key=key, write_disposition=disposition, **hints)
    pipeline.run(resource, loader_file_format="parquet")


def body_of(s3, key):
    return s3.get_object(Bucket=os.environ["BUCKET"], Key=key)["Body"]


def download(key, table):
    s3 = boto3.client("s3")
    yield
    body = body_of(s3, key)
    while body.read(BLOCK_BYTES):
        pass


def file(key, table):
    reading = pyarrow.csv.ReadOptions(block_size=BLOCK_BYTES)
    converting = pyarrow.csv.ConvertOptions(column_types=TYPES, strings_can_be_null=True)
    reader = pyarrow.csv.open_csv(body_of(boto3.client("s3"), key), reading, convert_options=converting)
    merge((batch for batch in reader), table, "upsert", reader.schema.names[0], max_table_nesting=0)


def api(endpoint, table, nesting=0):
    def pages():
        paginator = JSONResponseCursorPaginator(cursor_path="next_cursor")
        client = RESTClient(os.environ["API_URL"], auth=BearerTokenAuth(os.environ["API_TOKEN"]))
        yield from client.paginate(endpoint, paginator=paginator, data_selector="data")

    # With a nested table, an upsert takes minutes.
    merge(pages, table, "delete-insert" if nesting else "upsert", columns=HINTS, max_table_nesting=nesting)


def database(source, table, backend):
    url = os.environ["SOURCE_URL"]
    settings = {"conn": re.sub(r"\+\w+", "", url), "return_type": "arrow_stream"} if backend == "connectorx" else {}
    rows = sql_table(create_engine(url), source, backend=backend, backend_kwargs=settings, chunk_size=100_000)
    rows.apply_hints(columns={"updated_at": {"timezone": True}})
    merge(rows, table, "upsert", max_table_nesting=0)


def mirror(schema, table, backend):
    """Only replacing its tables shows it a deleted row."""
    url = os.environ["SOURCE_URL"]
    settings = {"conn": re.sub(r"\+\w+", "", url), "return_type": "arrow_stream"} if backend == "connectorx" else {}
    tables = sql_database(create_engine(url), schema, backend=backend, backend_kwargs=settings, chunk_size=100_000)
    destination = dlt.destinations.postgres(os.environ["WAREHOUSE_URL"], create_indexes=False)
    os.environ["EXTRACT__NEXT_ITEM_MODE"] = "fifo"  # By default it opens all its tables at once, past its pool's size.
    into = table.partition(".")[0]
    pipeline = dlt.pipeline("bench", os.environ["DLT_DATA_DIR"], destination=destination, dataset_name=into)
    pipeline.run(tables, write_disposition="replace", loader_file_format="parquet")


timing.run(download, file, api, database, mirror)
