"""Where files come from: S3, or this machine."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

from bookshop_ingest.errors import Outage, Refusal
from bookshop_ingest.limits import MIB

_TRANSIENT_CODES = ("PreconditionFailed", "RequestTimeout", "SlowDown", "ExpiredToken")


@dataclass(frozen=True)
class StoredFile:
    """:param open: gives the whole file, seekable and on local disk"""

    name: str
    etag: str
    modified: datetime
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def digest(file: IO[bytes]) -> str:
    """Hash the whole file, and leave any reader of it where it was."""
    position, content = file.tell(), hashlib.sha256()
    file.seek(0)
    while block := file.read(MIB):
        content.update(block)
    file.seek(position)
    return content.hexdigest()


def local_file(path: Path) -> StoredFile:
    try:
        with path.open("rb") as file:
            etag = digest(file)
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}; check the path") from None
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return StoredFile(str(path.absolute()), etag, modified, lambda: path.open("rb"))


@dataclass(frozen=True)
class Bucket:
    """:param client: a boto3 S3 client"""

    client: Any
    name: str

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def files(self, prefix: str) -> dict[str, StoredFile]:
        """The files under a prefix, by key, without folder markers."""
        with _s3_errors(self.url(prefix)):
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
            return {
                entry["Key"]: self._file(entry["Key"], entry)
                for page in pages
                for entry in page.get("Contents", ())
                if not entry["Key"].endswith(("/", "_$folder$"))
            }

    def file(self, key: str) -> StoredFile:
        with _s3_errors(self.url(key)):
            return self._file(key, self.client.head_object(Bucket=self.name, Key=key))

    def _file(self, key: str, entry: dict[str, Any]) -> StoredFile:
        etag = entry["ETag"]
        return StoredFile(self.url(key), etag, entry["LastModified"], partial(self._download, key, etag))

    @contextmanager
    def _download(self, key: str, etag: str) -> Iterator[IO[bytes]]:
        # The whole file comes first, so that a slow or broken read never holds a transaction open.
        with tempfile.SpooledTemporaryFile(max_size=4 * MIB) as file:
            with _s3_errors(self.url(key)):
                # IfMatch: the ledger must name the version that was really read.
                for block in self.client.get_object(Bucket=self.name, Key=key, IfMatch=etag)["Body"].iter_chunks(MIB):
                    file.write(block)
            yield file


@contextmanager
def _s3_errors(url: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
    from urllib3.exceptions import HTTPError

    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if code in _TRANSIENT_CODES or status >= 500 or status in (408, 412, 429):
            problem = "was replaced while it was read" if status == 412 else f"could not be read ({code})"
            raise Outage(f"{url} {problem}; try again") from None
        remedy = "check the bucket and the key" if status == 404 else "check the connection's rights"
        raise Refusal(f"S3 refused {url} ({code}); {remedy}") from None
    except (NoCredentialsError, ParamValidationError) as error:
        raise Refusal(f"Cannot ask S3 for {url}; check the storage connection", str(error)) from None
    except (BotoCoreError, HTTPError) as error:
        raise Outage(f"{url} could not be read ({type(error).__name__}); try again", str(error)) from None
