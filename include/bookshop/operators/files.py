"""The load of partners' files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from bookshop.constants import STORAGE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.pgp import pgp_keys
from bookshop.hooks.storage import BookshopStorageHook
from bookshop.operators.load import BookshopLoadOperator
from bookshop.operators.options import documents_options, takes_options
from bookshop_ingest import Feed, Options, Scope

if TYPE_CHECKING:
    from bookshop_ingest import Receipt


@documents_options
class BookshopFilesToWarehouseOperator(BookshopLoadOperator):
    """Load each new file under a prefix in S3 or on an SFTP or FTP server, exactly once.

    It also takes the arguments that all loads share, such as `columns`, `max_rejected` and `snapshot`.
    `BookshopLoadOperator` explains those.

    :param prefix: a prefix in the connection's bucket or on its server, or an `s3://` URL (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param conn_id: a connection of type `bookshop_storage`, `aws`, `sftp` or `ftp`
    :param pattern: a shell pattern for the file's name or the rest of its key, in any letter case. `{name}` matches
        like `*`, and fills the column of that name. (templated)
    :param skip: files to pass over, by key or by name
    :param pgp_conn_id: a connection with the passphrase as its password, and the extras `private_key` and, if files
        must be signed, `signer_key`
    """

    template_fields: Sequence[str] = ("prefix", "pattern", "table")

    @takes_options(Scope.FILES)
    def __init__(
        self,
        *,
        prefix: str,
        conn_id: str = STORAGE_CONN_ID,
        pattern: str = "*",
        skip: Sequence[str] = (),
        pgp_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.prefix = prefix
        self.conn_id = conn_id
        self.pattern = pattern
        self.skip = skip
        self.pgp_conn_id = pgp_conn_id
        self._unrendered = str(prefix), str(pattern)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self.prefix if self.pattern == "*" else f"{self.prefix} {self.pattern}"

    @cached_property
    def hook(self) -> BookshopStorageHook:
        return BookshopStorageHook(self.conn_id)

    def execute(self, context: Context) -> int:
        from bookshop_ingest import load_prefix

        with self._running(context) as run, self.hook.open(self.prefix) as (store, prefix):
            load_prefix(run, store, prefix, pattern=self.pattern, skip=self.skip)
        return run.report.receipt.accepted

    def load_now(self, *, dry_run: bool = False, file: Path | None = None) -> Receipt:
        """Run outside Airflow, once the templates have been rendered.

        :param file: a local file to load, in place of those under the prefix
        """
        from bookshop_ingest import LocalFiles, load_file

        if file is None:
            return super().load_now(dry_run=dry_run)
        self._is_dry_run = dry_run
        with task_errors():
            return load_file(self._destination(self._options(), {}), "", LocalFiles(), str(file), pattern=self.pattern)

    @property
    def _path(self) -> str:
        return self.prefix + self.pattern

    def _feed(self, options: Options) -> tuple[Feed, str]:
        return Feed(self.conn_id, *self._unrendered, options.selector), self.prefix

    def _options(self) -> Options:
        return replace(super()._options(), pgp_keys=pgp_keys(self.pgp_conn_id))
