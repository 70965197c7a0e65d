"""The hook for the places where partners put their files."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Connection

from bookshop.constants import STORAGE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.extras import extra_as_bool
from bookshop_ingest import Refusal

if TYPE_CHECKING:
    from bookshop_ingest import Server, Store

_URL_SCHEMES_BY_CONN_TYPE = {"sftp": ("sftp",), "ssh": ("sftp",), "ftp": ("ftp", "ftps"), "ftps": ("ftp", "ftps")}


class BookshopStorageHook(BaseHook):
    """Where partners put their files: S3, SFTP or FTP. It also takes connections of type `aws`, `sftp` and `ftp`."""

    conn_name_attr = "conn_id"
    default_conn_name = STORAGE_CONN_ID
    conn_type = "bookshop_storage"
    hook_name = "Bookshop storage"

    def __init__(self, conn_id: str = STORAGE_CONN_ID) -> None:
        super().__init__()
        self.conn_id = conn_id

    @cached_property
    def _connection(self) -> Connection:
        return self.get_connection(self.conn_id)

    @cached_property
    def _client(self) -> Any:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        # Fail here if the connection is missing, since S3Hook would fall back on the machine's own credentials.
        _ = self._connection
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*expected connection type 'aws'")
            hook: Any = S3Hook(aws_conn_id=self.conn_id)
            # To name its caller in the User-Agent, the hook would spend a tenth of a second on searching the stack.
            hook._get_caller = lambda: type(self).__name__
            return hook.get_conn()

    def get_conn(self) -> Any:
        """A boto3 S3 client."""
        return self._client

    @contextmanager
    def open(self, key: str) -> Iterator[tuple[Store, str]]:
        """Connect to the store, and yield it with the key inside it. `key` may be a key already, or a URL."""
        scheme, has_scheme, rest = key.partition("://")
        own_schemes = _URL_SCHEMES_BY_CONN_TYPE.get(self._connection.conn_type or "", ("s3",))
        if has_scheme and scheme.isalnum() and scheme not in own_schemes:
            raise Refusal(
                f"The connection {self.conn_id} cannot read {scheme}:// addresses; "
                "give conn_id= a connection of type sftp or ftp for a server, or of type aws for S3"
            )
        if "s3" not in own_schemes:
            with self._sftp_server() if "sftp" in own_schemes else self._ftp_server() as server:
                yield server, server.key_in(key)
            return
        from bookshop_ingest import Bucket

        if scheme == "s3" and has_scheme:
            name, _, key = rest.partition("/")
        else:
            name = self._bucket()
        yield Bucket(self._client, name), key

    def _bucket(self) -> str:
        if name := str(self._connection.extra_dejson.get("bucket") or "").strip():
            return name
        raise Refusal(f"The connection {self.conn_id} names no bucket; set its extra `bucket`, or give an s3:// URL")

    @task_errors()
    def bucket_name(self) -> str:
        """The connection's own bucket."""
        return self._bucket()

    def has_file(self, pattern: str) -> bool:
        """Whether the store has a complete file whose key or URL matches a shell pattern."""
        from bookshop_ingest import has_match

        with self.open(pattern) as (store, key):
            return has_match(store, key)

    def _ftp_server(self) -> Server:
        from bookshop_ingest import FtpAccount, FtpServer

        connection, extras = self._connection, self._connection.extra_dejson
        account = FtpAccount(
            host=connection.host or "",
            port=connection.port or 21,
            user=connection.login or "anonymous",
            password=connection.password or "",
            tls=extra_as_bool(extras.get("tls"), default=True),
            passive=extra_as_bool(extras.get("passive"), default=True),
            authority=extras.get("ca_cert") or None,
        )
        return FtpServer(account)

    def _sftp_server(self) -> Server:
        from airflow.providers.sftp.hooks.sftp import SFTPHook

        from bookshop_ingest import SftpServer

        # Airflow retries the task, and a wrong password that is tried again and again can lock the account.
        hook = SFTPHook(self.conn_id, conn_retry_attempts=1)
        return SftpServer(f"sftp://{hook.username}@{hook.remote_host}:{hook.port}", hook.get_managed_conn)

    @task_errors()
    def list_keys(self, prefix: str = "") -> list[str]:
        """The files under a prefix, ready for `copy_into`: URLs if the prefix is one."""
        with self.open(prefix) as (store, key_prefix):
            return [key if key_prefix == prefix else file.name for key, file in store.files(key_prefix).items()]
