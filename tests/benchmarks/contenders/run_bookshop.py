import importlib
import pkgutil
import tempfile
from datetime import timedelta

import airflow.providers.amazon.aws.hooks.s3  # noqa: F401
import timing

import bookshop
import bookshop_ingest.exporting.parquet
import bookshop_ingest.feeds

# They are found and not listed, as the last release runs this script too.
for module in pkgutil.iter_modules(bookshop_ingest.feeds.__path__, "bookshop_ingest.feeds."):
    importlib.import_module(module.name)


def download(key, table):
    with bookshop.BookshopStorageHook().open(key) as (store, _), tempfile.TemporaryFile() as local:
        stored = store.file(key)
        yield
        local.writelines(stored.fetch())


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


def full_read(schema, table):
    options = {"source": f"{schema}.{table.partition('.')[2]}", "snapshot": True, "full_read_every": timedelta()}
    bookshop.BookshopSqlToWarehouseOperator(task_id="load", conn_id="source", table=table, **options).execute({})


def mirror(schema, table):
    into = table.partition(".")[0]
    bookshop.BookshopMirrorOperator(task_id="load", conn_id="source", schema=schema, into=into).execute({})


def export(table):
    bookshop.BookshopWarehouseToS3Operator(task_id="export", table=table, prefix="exports/").execute({})


timing.run(download, file, hook, api, database, full_read, mirror, export)
