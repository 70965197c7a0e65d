"""The floor: the file's bytes from S3 into COPY, with no checks, no merge and no ledger."""

import os

import boto3
import psycopg
import timing


def file(key, table):
    body = boto3.client("s3").get_object(Bucket=os.environ["BUCKET"], Key=key)["Body"]
    statement = f"copy {table} from stdin (format csv, header)"
    with psycopg.connect(os.environ["WAREHOUSE_URL"]) as connection, connection.cursor().copy(statement) as copy:
        for block in body.iter_chunks(2**20):
            copy.write(block)


timing.run(file)
