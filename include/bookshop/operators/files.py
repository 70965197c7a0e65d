"""The load of partners' files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from airflow.sdk import (
    Context,
)

from bookshop.constants import STORAGE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.pgp import pgp_keys
from bookshop.hooks.storage import BookshopStorageHook
from bookshop.operators.load import BookshopLoadOperator
from bookshop_ingest.common.options import Options
from bookshop_ingest.ledger.entries import Feed

if TYPE_CHECKING:
    from bookshop_ingest.common.receipt import Receipt


class BookshopFilesToWarehouseOperator(BookshopLoadOperator):
    """Load each new file under a prefix in S3 or on an SFTP or FTP server, exactly once.

    It also takes the arguments that all loads share, such as `columns`, `max_rejected` and `snapshot`.
    `BookshopLoadOperator` explains those.

    :param prefix: a prefix in the connection's bucket or on its server, or an `s3://` URL (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param conn_id: a connection of type `bookshop_storage`, `aws`, `sftp` or `ftp`
    :param pattern: a shell pattern for the file's name or the rest of its key, in any letter case. `{name}` matches
        like `*`, and fills the column of that name. (templated)
    :param replace_by: a column, or several, if each file has all the rows for its values in them, as for a day. Those
        rows then replace the stored ones, however the file is resent, renamed or corrected.
    :param order_by: "arrival" puts files in order of their upload alone. By default, a date in the name comes first.
    :param allow_empty: a file of zero bytes means that there was nothing to report. By default, it is refused.
    :param on_change: what new content under a loaded name is, in a table with no key: "replace" for a correction, or
        "append" for more rows. By default, such a file is refused.
    :param on_repeat: whether to "skip" or "load" known content under a new name. By default, such a file is refused
        unless Bookshop can tell which is right.
    :param skip: files to pass over, by key or by name
    :param encoding: the code page, such as "cp1252", of the files that are not Unicode
    :param sheet: a name or a pattern for a workbook's sheets. By default, the one sheet that fits the table loads.
    :param member: a name or a pattern for a zip's files. By default, the one file that fits the table loads.
    :param header: the names of the columns, for files that have no header
    :param ignore_rows: shell patterns for the first filled cell of rows that are not data, such as a footer
    :param separator: the text between cells, of any length. By default, a comma, a semicolon, a tab or a pipe.
    :param quote: the character that quotes a cell, if it is not the double quote
    :param escape: the character that makes the next quote, separator or line end plain text, such as a backslash
    :param short_rows: rows may leave out their empty last cells
    :param widths: for columns of fixed widths, their names and their characters, as in `{"isbn": 13, "qty": 4}`
    :param control_row: the cells of a first or last row that must be there and agree, as in `["TRL", "{rows}",
        "{amount}"]`. `{rows}` is the count of the rows, `{amount}` the sum of that column, and `*` any cell.
    :param totals: True passes over rows that are sums of others, and False loads them. By default, they refuse the
        file, unless they are labelled "Total".
    :param pgp_conn_id: a connection with the passphrase as its password, and the extras `private_key` and, if files
        must be signed, `signer_key`
    :param quoting: False if quotes are plain text. True if a quoted cell may hold lines that look like rows.
    :param reader: a function that takes a binary file and yields dicts, for a format that Bookshop does not read
    """

    template_fields: Sequence[str] = ("prefix", "pattern", "table")

    def __init__(
        self,
        *,
        prefix: str,
        conn_id: str = STORAGE_CONN_ID,
        pattern: str = "*",
        replace_by: str | Sequence[str] | None = None,
        order_by: str | None = None,
        allow_empty: bool = False,
        on_change: str | None = None,
        on_repeat: str | None = None,
        skip: Sequence[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
        member: str | None = None,
        header: Sequence[str] | None = None,
        ignore_rows: Sequence[str] = (),
        separator: str | None = None,
        quote: str | None = None,
        escape: str | None = None,
        short_rows: bool = False,
        widths: Mapping[str, int] | None = None,
        control_row: Sequence[str] | None = None,
        totals: bool | None = None,
        pgp_conn_id: str | None = None,
        quoting: bool | None = None,
        reader: Callable[[IO[bytes]], Iterable[Mapping[str, Any]]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.prefix = prefix
        self.conn_id = conn_id
        self.pattern = pattern
        self.replace_by = replace_by
        self.order_by = order_by
        self.allow_empty = allow_empty
        self.on_change = on_change
        self.on_repeat = on_repeat
        self.skip = skip
        self.encoding = encoding
        self.sheet = sheet
        self.member = member
        self.header = header
        self.ignore_rows = ignore_rows
        self.separator = separator
        self.quote = quote
        self.escape = escape
        self.short_rows = short_rows
        self.widths = widths
        self.control_row = control_row
        self.totals = totals
        self.pgp_conn_id = pgp_conn_id
        self.quoting = quoting
        self.reader = reader
        self._unrendered = str(prefix), str(pattern)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self.prefix if self.pattern == "*" else f"{self.prefix} {self.pattern}"

    def execute(self, context: Context) -> int:
        from bookshop_ingest.feeds.files import load_prefix

        with self._running(context) as run, BookshopStorageHook(self.conn_id).open(self.prefix) as (store, prefix):
            load_prefix(run, store, prefix, pattern=self.pattern, skip=self.skip)
        return run.receipt.accepted

    def load_now(self, *, dry_run: bool = False, file: Path | None = None) -> Receipt:
        """Run outside Airflow, once the templates have been rendered.

        :param file: a local file to load, in place of those under the prefix
        """
        from bookshop_ingest.feeds.files import load_file
        from bookshop_ingest.sources.files.stores import LocalFiles

        if file is None:
            return super().load_now(dry_run=dry_run)
        self._is_dry_run = dry_run
        with task_errors():
            return load_file(self._destination(self._options(), {}), "", LocalFiles(), str(file), pattern=self.pattern)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        return Feed(self.conn_id, *self._unrendered, options.selector), self.prefix

    def _options(self) -> Options:
        return replace(super()._options(), pgp_keys=pgp_keys(self.pgp_conn_id))
