"""dlt at its fastest: Arrow batches, CSV files for COPY, upsert, and no nested tables or telemetry."""

import os

import boto3
import dlt
import pyarrow as pa
import pyarrow.csv
import timing
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.auth import BearerTokenAuth
from dlt.sources.helpers.rest_client.paginators import JSONResponseCursorPaginator

TYPES = {"isbn": pa.string(), "unit_price": pa.decimal128(10, 2), "updated_at": pa.timestamp("us", "UTC")}


def merge(batches, table, **hints):
    schema, name = table.split(".")
    destination = dlt.destinations.postgres(os.environ["WAREHOUSE_URL"])
    pipeline = dlt.pipeline("bench", os.environ["DLT_DATA_DIR"], destination=destination, dataset_name=schema)
    disposition = {"disposition": "merge", "strategy": "upsert"}
    resource = dlt.resource(
        batches, name=name, primary_key="order_id", write_disposition=disposition, max_table_nesting=0, **hints
    )
    pipeline.run(resource, loader_file_format="csv")


def file(key, table):
    def batches():
        body = boto3.client("s3").get_object(Bucket=os.environ["BUCKET"], Key=key)["Body"]
        options = pyarrow.csv.ReadOptions(block_size=2**23)
        yield from pyarrow.csv.open_csv(body, options, convert_options=pyarrow.csv.ConvertOptions(column_types=TYPES))

    merge(batches, table)


def api(endpoint, table):
    def pages():
        paginator = JSONResponseCursorPaginator(cursor_path="next_cursor")
        client = RESTClient(os.environ["API_URL"], auth=BearerTokenAuth(os.environ["API_TOKEN"]))
        yield from client.paginate(endpoint, paginator=paginator, data_selector="data")

    merge(
        pages,
        table,
        columns={
            "order_date": {"data_type": "date"},
            "unit_price": {"data_type": "decimal", "precision": 10, "scale": 2},
        },
    )


timing.run(file, api)
