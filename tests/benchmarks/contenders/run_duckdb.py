"""DuckDB at its fastest: its parallel CSV reader, binary COPY, and for a merge an unlogged stage."""

import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import boto3
import duckdb
import timing


def _extension(kind):
    [path] = Path(str(files(f"duckdb_extension_{kind}_scanner"))).rglob("*.duckdb_extension")
    return path


@contextmanager
def _downloaded(s3, key):
    with tempfile.NamedTemporaryFile(suffix=".csv") as local:
        # One request, as the other peers make. boto3's `download_file` makes many, and is slow on the stand-in.
        body = s3.get_object(Bucket=os.environ["BUCKET"], Key=key)["Body"]
        shutil.copyfileobj(body, local, 1024 * 1024)
        local.flush()
        yield local.name


def download(key, table):
    s3 = boto3.client("s3")
    yield
    with _downloaded(s3, key):
        pass


def _insert(database, key, table):
    columns = {name: kind for name, kind, *_ in database.execute(f"describe warehouse.{table}").fetchall()}
    with _downloaded(boto3.client("s3"), key) as path:
        rows = "read_csv(?, header = true, auto_detect = false, columns = ?)"
        database.execute(f"insert into warehouse.{table} from {rows}", [path, columns])
    return list(columns)


def _attach():
    database = duckdb.connect()
    database.execute(
        f"load '{_extension('postgres')}'; attach '{os.environ['WAREHOUSE_URL']}' as warehouse (type postgres)"
    )
    return database


def file(key, table):
    """It can only insert."""
    _insert(_attach(), key, table)


def merge(key, table):
    database = _attach()
    in_warehouse = "call postgres_execute('warehouse', ?)"
    database.execute(in_warehouse, [f"create unlogged table bench.stage (like {table})"])
    database.execute("call pg_clear_cache()")
    key_column, *others = columns = _insert(database, key, "bench.stage")
    stored, sent = (", ".join(f"{alias}.{name}" for name in others) for alias in "ts")
    statement = f"""
        set local work_mem = '256MB';
        merge into {table} t using bench.stage s on t.{key_column} = s.{key_column}
        when matched and ({stored}) is distinct from ({sent}) then update set ({", ".join(others)}) = ({sent})
        when not matched then insert values ({", ".join(f"s.{name}" for name in columns)});
        drop table bench.stage
    """
    database.execute(in_warehouse, [statement])


def _attach_both():
    database, url = _attach(), re.sub(r"\+\w+", "", os.environ["SOURCE_URL"])
    kind = "mysql" if url.startswith("mysql") else "postgres"
    database.execute(f"load '{_extension(kind)}'; set timezone = 'UTC'")
    database.execute(f"attach '{url}' as source (type {kind}, read_only)")
    return database


def database(source, table):
    _attach_both().execute(f'insert into warehouse.{table} from source."{source}"')


def mirror(schema, table):
    """It empties the table, and copies it again."""
    both = _attach_both()
    both.execute("call postgres_execute('warehouse', ?)", [f"truncate {table}"])
    both.execute(f"insert into warehouse.{table} from source.{schema}.{table.partition('.')[2]}")


timing.run(download, file, merge, database, mirror)
