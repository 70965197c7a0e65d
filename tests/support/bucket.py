import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count

import boto3
import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.feeds.files import load_prefix
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.run import open_run
from bookshop_ingest.sources.files.s3 import Bucket
from bookshop_local.standin.storage import BUCKET


@cache
def s3_client(port):
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1", **keys)


class Folder:
    """A prefix of the test's own in the stand-in bucket. Each file is newer than the one before."""

    def __init__(self, stack):
        # Letters only, as random digits may read as a date.
        self.prefix = f"tests/{uuid.uuid4().hex.translate(str.maketrans('0123456789', 'ghijklmnop'))}/"
        self.storage = stack.standins.storage
        self.bucket = Bucket(s3_client(stack.standins.ports.s3), BUCKET)
        self.start_at(datetime(2026, 1, 1, tzinfo=UTC))

    def start_at(self, moment):
        self._times = (moment + timedelta(seconds=seconds) for seconds in count())

    def put(self, name, content, modified=None):
        modified = modified or next(self._times)
        self.storage.put(self.prefix + name, content.encode() if isinstance(content, str) else content, modified)
        return self.prefix + name

    def fill_as_recorded(self, db, prefix, folder):
        """Make a prefix hold just a folder's files, each with the time that a dumped ledger has for it."""
        self.prefix = prefix
        self.empty()
        times = dict(db.run("select source, modified_at from bookshop_meta.loads order by load_id"))
        for path in folder.rglob("*.*"):
            name = path.relative_to(folder).as_posix()
            modified = times.get(self.bucket.url(prefix + name)) or datetime(2026, 1, 1, tzinfo=UTC)
            self.put(name, path.read_bytes(), modified)
        self.start_at(datetime(2026, 2, 1, tzinfo=UTC))

    def empty(self):
        for key in self.bucket.files(self.prefix):
            self.storage.delete(key)

    def move(self, name, new_name):
        self.put(new_name, b"".join(self.bucket.file(self.prefix + name).fetch()))
        self.delete(name)

    def delete(self, name):
        self.storage.delete(self.prefix + name)

    def load(self, db, folder="", *, written=None, pattern="*", skip=(), **options):
        return load_from(db.destination(**options), self.bucket, self.prefix + folder, written, pattern, skip)

    def load_after_a_restore(self, db, **options):
        """The run must ask why the table has changed, and the next one mends it."""
        with pytest.raises(Refusal, match="--restored") as asked:
            self.load(db, **options)
        db.accept(asked.value.load_id, restored=True)
        return self.load(db, **options)


def load_from(destination, store, prefix, written=None, pattern="*", skip=()):
    """:param written: the prefix as a DAG would write it, if it is a template"""
    feed = Feed("storage", written or prefix, pattern, destination.options.selector)
    with open_run(destination, feed) as run:
        load_prefix(run, store, prefix, pattern=pattern, skip=skip)
    return run.report.receipt
