import airflow.providers.amazon.aws.hooks.s3  # noqa: F401
import timing

import bookshop
import bookshop_ingest.exporting.parquet
import bookshop_ingest.feeds.api
import bookshop_ingest.feeds.databases
import bookshop_ingest.feeds.files
import bookshop_ingest.feeds.mirror  # noqa: F401


def file(key, table, **options):
    bookshop.BookshopFilesToWarehouseOperator(task_id="load", prefix=key, table=table, **options).execute({})


def hook(key, table, **options):
    bookshop.BookshopWarehouseHook().copy_into(key, table=table, **options)


def api(endpoint, table, children=None, **settings):
    bookshop.BookshopApiToWarehouseOperator(
        task_id="load", endpoint=endpoint, table=table, children=children, api=settings
    ).execute({})


def database(source, table):
    bookshop.BookshopSqlToWarehouseOperator(task_id="load", conn_id="source", source=source, table=table).execute({})


def mirror(schema, table):
    into = table.partition(".")[0]
    bookshop.BookshopMirrorOperator(task_id="load", conn_id="source", schema=schema, into=into).execute({})


def export(table):
    bookshop.BookshopWarehouseToS3Operator(task_id="export", table=table, prefix="exports/").execute({})


timing.run(file, hook, api, database, mirror, export)
