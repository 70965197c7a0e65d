"""What a team would write by hand: the bytes from S3 into COPY, with no checks and no ledger."""

import os

import boto3
import psycopg
import timing


def blocks(s3, key):
    return s3.get_object(Bucket=os.environ["BUCKET"], Key=key)["Body"].iter_chunks(2**20)


def download(key, table):
    s3 = boto3.client("s3")
    yield
    for _ in blocks(s3, key):
        pass


def copy(connection, s3, key, table):
    with connection.cursor().copy(f"copy {table} from stdin (format csv, header)") as copying:
        for block in blocks(s3, key):
            copying.write(block)


def file(key, table):
    with psycopg.connect(os.environ["WAREHOUSE_URL"]) as connection:
        copy(connection, boto3.client("s3"), key, table)


def merge(key, table):
    with psycopg.connect(os.environ["WAREHOUSE_URL"]) as connection:
        connection.execute(f"set work_mem = '128MB'; set jit = off; create temporary table stage (like {table})")
        copy(connection, boto3.client("s3"), key, "stage")
        names = [column.name for column in connection.execute("table stage limit 0").description]
        columns, staged, stored = (", ".join(alias + name for name in names) for alias in ("", "s.", "t."))
        connection.execute(f"""
            merge into {table} t using stage s on t.{names[0]} = s.{names[0]}
            when matched and ({stored}) is distinct from ({staged}) then update set ({columns}) = ({staged})
            when not matched then insert values ({staged})
        """)


def loop(key, table):
    """Get, COPY and commit, for each file under a prefix."""
    s3 = boto3.client("s3")
    with psycopg.connect(os.environ["WAREHOUSE_URL"]) as connection:
        for each in list_keys(s3, key):
            copy(connection, s3, each, table)
            connection.commit()


def listing(key, table):
    list_keys(boto3.client("s3"), key)


def list_keys(s3, prefix):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=os.environ["BUCKET"], Prefix=prefix)
    return [entry["Key"] for page in pages for entry in page["Contents"]]


def iterparse(path, table):
    from lxml import etree

    for _, product in etree.iterparse(path, tag="{*}Product"):
        product.clear()
        while product.getprevious() is not None:
            del product.getparent()[0]


timing.run(download, file, merge, loop, listing, iterparse)
