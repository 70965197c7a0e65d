"""Files in S3."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.sources.files.stores import StoredFile

_TRANSIENT_CODES = ("PreconditionFailed", "RequestTimeout", "SlowDown", "ExpiredToken")


@dataclass(frozen=True)
class Bucket:
    """An S3 bucket as a store of files.

    :param client: a boto3 S3 client
    """

    client: Any
    name: str

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def key(self, name: str) -> str | None:
        return name.removeprefix(self.url("")) if name.startswith(self.url("")) else None

    def files(self, prefix: str) -> dict[str, StoredFile]:
        """The files under a prefix, by key, without folder markers."""
        with _s3_errors(self.url(prefix)):
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
            return {
                entry["Key"]: self._file(entry["Key"], entry, entry["Size"])
                for page in pages
                for entry in page.get("Contents", ())
                if not entry["Key"].endswith(("/", "_$folder$"))
            }

    def file(self, key: str) -> StoredFile:
        with _s3_errors(self.url(key)):
            entry = self.client.head_object(Bucket=self.name, Key=key)
        return self._file(key, entry, entry["ContentLength"])

    def upload(self, key: str, file: IO[bytes]) -> None:
        file.seek(0)
        with _s3_errors(self.url(key), "written"):
            self.client.put_object(Bucket=self.name, Key=key, Body=file)

    def delete(self, key: str) -> None:
        with _s3_errors(self.url(key), "deleted"):
            self.client.delete_object(Bucket=self.name, Key=key)

    def _file(self, key: str, entry: dict[str, Any], size: int) -> StoredFile:
        etag = entry["ETag"]
        fetch = partial(self._download, key, etag)
        return StoredFile(self.url(key), etag, entry["LastModified"], size, fetch, can_be_fetched_in_parallel=True)

    def _download(self, key: str, etag: str) -> Iterator[bytes]:
        with _s3_errors(self.url(key)):
            # IfMatch fails the download if the file was replaced after it was listed, so the ledger's ETag is always
            # that of the bytes that were read.
            yield from self.client.get_object(Bucket=self.name, Key=key, IfMatch=etag)["Body"].iter_chunks(MIB)


@contextmanager
def _s3_errors(url: str, action: str = "read") -> Iterator[None]:
    """Turn boto3's errors into outages, which are worth a retry, and refusals, which are not.

    :param action: completes "could not be ..." in the message
    """
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
    from urllib3.exceptions import HTTPError

    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        if code in _TRANSIENT_CODES or status >= 500 or status in (408, 412, 429):
            problem = "was replaced while it was read" if status == 412 else f"could not be {action} ({code})"
            raise Outage(f"{url} {problem}; try again") from None
        if code == "InvalidObjectState":
            raise Refusal(f"{url} is archived, and cannot be read; restore it in S3, or list it in skip=") from None
        remedy = "check the bucket and the key" if status == 404 else "check the connection's rights"
        raise Refusal(f"S3 refused {url} ({code}); {remedy}") from None
    except (NoCredentialsError, ParamValidationError) as error:
        raise Refusal(f"Cannot ask S3 for {url}; check the storage connection", str(error)) from None
    except (BotoCoreError, HTTPError) as error:
        raise Outage(f"{url} could not be {action} ({type(error).__name__}); try again", str(error)) from None
