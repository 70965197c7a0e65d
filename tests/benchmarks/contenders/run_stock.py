"""Airflow's own operators, with batches large enough that commits cost nothing."""

import csv
import os
import tempfile
from functools import partial

import boto3.s3.inject
import timing
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.amazon.aws.transfers.s3_to_sql import S3ToSqlOperator
from airflow.providers.amazon.aws.transfers.sql_to_s3 import SqlToS3Operator
from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook

BATCH = 50_000
# By default boto3 fetches a large file in many requests, which is slow on the stand-in. The operator has no setting.
boto3.s3.inject.TransferConfig = partial(boto3.s3.inject.TransferConfig, multipart_threshold=2**40)


def parse(path):
    with open(path, newline="") as text:
        rows = csv.reader(text)
        next(rows)
        yield from rows


def download(key, table):
    """These are the calls that `S3ToSqlOperator` makes."""
    stored = S3Hook(aws_conn_id=None).get_key(key, os.environ["BUCKET"])
    yield
    with tempfile.NamedTemporaryFile() as local:
        stored.download_fileobj(local)


def file(key, table):
    """It can only insert."""
    S3ToSqlOperator(
        task_id="load",
        s3_bucket=os.environ["BUCKET"],
        s3_key=key,
        table=table,
        parser=parse,
        sql_conn_id="stock_postgres",
        aws_conn_id=None,
        commit_every=BATCH,
    ).execute({})


def api(endpoint, table):
    """It merges by key, though with no regard to versions."""
    records = []

    def next_page(response):
        page = response.json()
        records.extend(page["data"])
        return {"data": {"cursor": page["next_cursor"]}} if page["next_cursor"] else None

    HttpOperator(
        task_id="fetch",
        http_conn_id="stock_http",
        method="GET",
        endpoint=endpoint,
        headers={"Authorization": f"Bearer {os.environ['API_TOKEN']}"},
        pagination_function=next_page,
        response_filter=lambda responses: None,
    ).execute({})
    rows = [tuple(record.values()) for record in records]
    PostgresHook("stock_postgres", log_sql=False).insert_rows(
        table, rows, list(records[0]), commit_every=BATCH, executemany=True, replace=True, replace_index="order_id"
    )


def export(table):
    SqlToS3Operator(
        task_id="export",
        query=f"select * from {table}",
        sql_conn_id="stock_postgres",
        aws_conn_id=None,
        s3_bucket=os.environ["BUCKET"],
        s3_key="exports/stock.parquet",
        file_format="parquet",
        replace=True,
    ).execute({})


timing.run(download, file, api, export)
