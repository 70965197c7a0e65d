import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count

import boto3

from bookshop_ingest.feeds import files as file_feeds
from bookshop_ingest.sources.files.stores import Bucket
from bookshop_local.standin.storage import BUCKET


@cache
def s3_client(port):
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1", **keys)


class Folder:
    """A prefix of the test's own in the stand-in bucket. Each file is newer than the one before."""

    def __init__(self, stack):
        self.prefix = f"tests/x{uuid.uuid4().hex}/"
        self.storage = stack.standins.storage
        self.bucket = Bucket(s3_client(stack.standins.ports.s3), BUCKET)
        self._seconds = count()

    def put(self, name, content):
        modified = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._seconds))
        self.storage.put(self.prefix + name, content.encode() if isinstance(content, str) else content, modified)
        return self.prefix + name

    def delete(self, name):
        self.storage.delete(self.prefix + name)

    def load(self, db, *, table="t", pattern="*", skip=(), **options):
        return file_feeds.load_prefix(
            db.destination(table, **options), self.bucket, self.prefix, pattern=pattern, skip=skip
        )
