"""Bookshop's hooks, operators and triggers, which connect Airflow to the engine in `bookshop_ingest`.

Every parse of a DAG imports this module, so Arrow and boto3 are imported only where work needs them.
docs/reference.md describes each argument.
"""

from __future__ import annotations

import asyncio
import importlib
import sys
import time
import uuid
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, Literal
from weakref import WeakKeyDictionary

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import (
    DAG,
    Asset,
    BaseHook,
    BaseOperator,
    BaseSensorOperator,
    Connection,
    Context,
    conf,
    get_current_context,
)
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferralTimeout
from airflow.triggers.base import BaseTrigger, TriggerEvent

from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.common.options import Options, PgpKeys
from bookshop_ingest.common.span import Range
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.postgres import ddl, table_checks
from bookshop_ingest.postgres.database import Warehouse, libpq_parameters
from bookshop_ingest.postgres.identifiers import history_name
from bookshop_ingest.sources.api import exports
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.export_watcher import ExportWatcher, poll_until_ended
from bookshop_ingest.sources.api.settings import Api, ApiSettings, base_url, check_endpoint, parse_moment, source_name
from bookshop_ingest.sources.databases.selection import Selection

if TYPE_CHECKING:
    import httpx
    import jinja2

    from bookshop_ingest.common.receipt import Receipt
    from bookshop_ingest.feeds.api import ApiFeed, Records
    from bookshop_ingest.feeds.exports import ExportFeed
    from bookshop_ingest.load.run import Destination, FeedRun
    from bookshop_ingest.sources.api.tokens import Vault
    from bookshop_ingest.sources.databases.postgresql import PostgreSQL
    from bookshop_ingest.sources.databases.reading import Database
    from bookshop_ingest.sources.files.servers import Server
    from bookshop_ingest.sources.files.stores import Store

API_CONN_ID = "bookshop_api_default"
STORAGE_CONN_ID = "bookshop_storage_default"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"
RECEIPT_XCOM = "receipt"
TARGET_XCOM = "target"
EXPORT_STATE_KEY = "bookshop_export"

_URL_SCHEMES_BY_CONN_TYPE = {"sftp": ("sftp",), "ssh": ("sftp",), "ftp": ("ftp", "ftps"), "ftps": ("ftp", "ftps")}
_WATCHERS: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, ExportWatcher]] = WeakKeyDictionary()


@contextmanager
def _task_errors() -> Iterator[None]:
    """Turn the engine's errors into Airflow's: a refusal fails the task at once, and an outage lets it retry."""
    try:
        yield
    except LoadError as error:
        raise (AirflowFailException if isinstance(error, Refusal) else AirflowException)(str(error)) from None


def sql_folders(dag: DAG | None = None) -> list[Path]:
    """Where a table's `.sql` file is sought, for this DAG or else for that of the running task.

    On Astronomer, DAGs run from a bundle in a temporary folder. Airflow puts that on Python's path, so a `sql` folder
    is sought beside the DAG and in each folder above it, up to the first that is on the path.
    """
    with suppress(RuntimeError, KeyError):  # Outside a task there is no context.
        dag = dag or get_current_context()["dag"]
    usual = [Path(conf.get("core", "dags_folder"), "sql"), Path(__file__).parents[1] / "dags/sql"]
    if not dag:
        return usual
    upwards, roots = [Path(dag.folder), *Path(dag.folder).parents], set(map(Path, sys.path))
    depth = next((number for number, folder in enumerate(upwards) if folder in roots), 0)
    own = [upwards[0], *map(Path, dag.template_searchpath or ()), *(each / "sql" for each in upwards[: depth + 1])]
    return list(dict.fromkeys([*own, *usual]))


def written_tables(target: str | ddl.DdlFile, options: Options, folders: Sequence[Path]) -> list[str]:
    """The names of a load's table, its child tables and its history, as far as they are known before it runs."""
    children = (ddl.resolve_table(each, folders) for each in (options.children or {}).values())
    names = list(map(ddl.table_name, [target, *children]))
    return [name for name in [*names, *map(history_name, names[: options.history])] if "{" not in name]


def _is_on(extra: object, *, default: bool) -> bool:
    """Read a connection's extra as a boolean. It may be text, as the extras of a connection URI are."""
    return default if extra in (None, "") else str(extra).lower() not in ("false", "0")


def triggering_user(context: Context | None = None) -> str | None:
    """The user who triggered a run, or None if no person did. The default context is that of the running task."""
    with suppress(RuntimeError):  # Outside a task there is no context.
        context = context or get_current_context()
    return getattr((context or {}).get("dag_run"), "triggering_user_name", None)


def _ledger_task(context: Context | None = None) -> Task:
    """The task to name in the ledger. The default context is that of the running task."""
    with suppress(RuntimeError):  # Outside a task there is no context, and the ledger names no task.
        context = context or get_current_context()
    instance = (context or {}).get("ti")
    known = {each.name: getattr(instance, each.name, None) for each in fields(Task)}
    task: dict[str, Any] = {name: value for name, value in known.items() if isinstance(value, str | int)}
    return Task(**task)


def pgp_keys(conn_id: str | None) -> PgpKeys | None:
    """The PGP keys in the connection that `pgp_conn_id=` names, or None if it names none."""
    return None if conn_id is None else BookshopPgpHook(conn_id).get_conn()


def source_database(conn_id: str) -> Database:
    """The reader for the database behind one of Airflow's SQL connections."""
    from bookshop_ingest.sources.databases.mysql import MySQL
    from bookshop_ingest.sources.databases.others import OtherDatabase

    connection = BaseHook.get_connection(conn_id)
    host, port, name = connection.host or "localhost", connection.port, connection.schema
    if connection.conn_type in ("postgres", BookshopWarehouseHook.conn_type):
        return BookshopWarehouseHook(conn_id).as_source()
    if connection.conn_type == "mysql":
        login = {"user": connection.login, "password": connection.password}
        return MySQL(host=host, port=port or 3306, database=name, extras=connection.extra_dejson, **login)
    hook: Any = connection.get_hook()
    if not hasattr(hook, "placeholder"):
        raise Refusal(f"The connection {conn_id} is of the type {connection.conn_type}, which is no SQL database")
    address = f"{connection.conn_type}://{host}{f':{port}' * bool(port)}/{name or ''}"
    return OtherDatabase(address, hook.get_conn, hook.placeholder)


# Hooks


class BookshopApiHook(BaseHook):
    """A shop's REST API.

    :param api: settings that override the connection's extras
    :param warehouse_conn_id: the warehouse in which a refresh token that rotates is kept
    :param timezone: the zone in which times are sent with `time_format="local"`
    """

    conn_name_attr = "conn_id"
    default_conn_name = API_CONN_ID
    conn_type = "bookshop"
    hook_name = "Bookshop API"

    def __init__(
        self,
        conn_id: str = API_CONN_ID,
        *,
        api: Mapping[str, Any] | None = None,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        timezone: str = Options.timezone,
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.warehouse_conn_id = warehouse_conn_id
        self.timezone = timezone
        self.overrides = api or {}
        self.export_reason = ""
        self._api: Api | None = None

    @property
    def api(self) -> Api:
        if self._api is None:
            self._api = self._read_api_blocking()
        return self._api

    async def _read_api(self) -> Api:
        # This needs a thread, because reading the extras masks their secrets with a blocking call to the triggerer.
        return await asyncio.to_thread(self._api_from, await self.aget_connection(self.conn_id))

    @property
    def _watcher(self) -> ExportWatcher:
        """The watcher that all of a triggerer's jobs with this API share, so that a restart does not flood the API."""
        watchers = _WATCHERS.setdefault(asyncio.get_running_loop(), {})
        if (key := (type(self), self.conn_id, self.warehouse_conn_id, repr(self.overrides))) not in watchers:
            watchers[key] = ExportWatcher(self._read_api)
        return watchers[key]

    def _api_from(self, connection: Connection) -> Api:
        settings = ApiSettings.parse(connection.extra_dejson, self.overrides)
        url = base_url(connection.host, connection.port, connection.schema)
        return Api(
            url, settings, connection.login, connection.password, self.timezone, self._read_api_blocking, self._vault
        )

    def _read_api_blocking(self) -> Api:
        return self._api_from(self.get_connection(self.conn_id))

    def _vault(self) -> Vault:
        from bookshop_ingest.feeds.token_vault import WarehouseVault

        return WarehouseVault(BookshopWarehouseHook(self.warehouse_conn_id).warehouse)

    @cached_property
    def _client(self) -> Client:
        return Client(self.api)

    @cached_property
    def client(self) -> Client:
        """The engine's client. It makes its requests through `get_conn`, which a subclass may override."""
        self._client.http = self.get_conn()
        return self._client

    @_task_errors()
    def get_conn(self) -> httpx.Client:
        return self._client.http

    @_task_errors()
    def fetch(self, endpoint: str, since: str | date | None = None) -> list[dict[str, Any]]:
        """Read the records of every page into a list. Numbers with a fraction are `Decimal`."""
        from bookshop_ingest.sources.api.fetch import fetch

        return fetch(self.client, endpoint, parse_moment(since, "since"))

    @_task_errors()
    def load_to_warehouse(
        self,
        rows: Iterable[Mapping[str, Any]],
        table: str,
        *,
        warehouse_conn_id: str | None = None,
        **options: Any,
    ) -> int:
        """Merge records into a table, and return how many were accepted."""
        from bookshop_ingest.feeds.api import load_records
        from bookshop_ingest.load.run import FeedRun

        target = ddl.resolve_table(table, sql_folders())
        destination = BookshopWarehouseHook(warehouse_conn_id or self.warehouse_conn_id).destination(
            target, Options(**options)
        )
        with FeedRun(destination, Feed(self.conn_id, f"{self.conn_id}:records"), is_whole=False).recorded() as run:
            load_records(run, rows)
        self.log.info("%s", run.receipt)
        return run.receipt.accepted

    @_task_errors()
    def start_export(self, endpoint: str, since: str | date | None = None) -> str:
        return exports.start(self.client, endpoint, parse_moment(since, "since"), None, key=str(uuid.uuid4()))

    async def async_export_status(self, job_id: str) -> str:
        """Return pending, ready, failed or cancelled, and set `export_reason` to the API's explanation."""
        with _task_errors():
            job = await self._watcher.look_up(job_id)
        self.export_reason = job.reason
        return job.status.value

    async def async_cancel_export(self, job_id: str) -> None:
        with _task_errors():
            await self._watcher.cancel(job_id)

    @_task_errors()
    def wait_for_export(self, job_id: str, *, poll_interval: float = 30, timeout: float = 6 * 3600) -> None:
        exports.wait(self.client, job_id, poll_interval=poll_interval, deadline=time.time() + timeout)

    @_task_errors()
    def cancel_export(self, job_id: str) -> None:
        # This uses a new client, since the task's own refuses all requests once the task has been killed.
        client = Client(self.api)
        with client.http:
            exports.cancel(client, job_id)

    @_task_errors()
    def fetch_export(self, job_id: str) -> list[dict[str, Any]]:
        from bookshop_ingest.feeds.exports import fetch_export

        return fetch_export(self.client, job_id)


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
        from bookshop_ingest.sources.files.s3 import Bucket

        if scheme == "s3" and has_scheme:
            name, _, key = rest.partition("/")
        else:
            name = self._bucket()
        yield Bucket(self._client, name), key

    def _bucket(self) -> str:
        if name := str(self._connection.extra_dejson.get("bucket") or "").strip():
            return name
        raise Refusal(f"The connection {self.conn_id} names no bucket; set its extra `bucket`, or give an s3:// URL")

    @_task_errors()
    def bucket_name(self) -> str:
        """The connection's own bucket."""
        return self._bucket()

    @classmethod
    def is_stored(cls, conn_id: str, url: str, etag: str) -> bool:
        """Whether a file that was loaded is still there, unchanged."""
        from bookshop_ingest.feeds.files import is_stored

        with cls(conn_id).open(url) as (store, _):
            return is_stored(store, url, etag)

    def has_file(self, pattern: str) -> bool:
        """Whether the store has a complete file whose key or URL matches a shell pattern."""
        from bookshop_ingest.sources.files.stores import has_match

        with self.open(pattern) as (store, key):
            return has_match(store, key)

    def _ftp_server(self) -> Server:
        from bookshop_ingest.sources.files.ftp import FtpAccount, FtpServer

        connection, extras = self._connection, self._connection.extra_dejson
        account = FtpAccount(
            host=connection.host or "",
            port=connection.port or 21,
            user=connection.login or "anonymous",
            password=connection.password or "",
            tls=_is_on(extras.get("tls"), default=True),
            passive=_is_on(extras.get("passive"), default=True),
            authority=extras.get("ca_cert") or None,
        )
        return FtpServer(account)

    def _sftp_server(self) -> Server:
        from airflow.providers.sftp.hooks.sftp import SFTPHook

        from bookshop_ingest.sources.files.sftp import SftpServer

        # Airflow retries the task, and a wrong password that is tried again and again can lock the account.
        hook = SFTPHook(self.conn_id, conn_retry_attempts=1)
        return SftpServer(f"sftp://{hook.username}@{hook.remote_host}:{hook.port}", hook.get_managed_conn)

    @_task_errors()
    def list_keys(self, prefix: str = "") -> list[str]:
        """The files under a prefix, ready for `copy_into`: URLs if the prefix is one."""
        with self.open(prefix) as (store, key_prefix):
            return [key if key_prefix == prefix else file.name for key, file in store.files(key_prefix).items()]


class BookshopPgpHook(BaseHook):
    """The keys for a partner's encrypted or signed files. It takes a connection of any type."""

    conn_name_attr = "conn_id"
    default_conn_name = "bookshop_pgp_default"
    conn_type = "bookshop_pgp"
    hook_name = "Bookshop PGP keys"

    def __init__(self, conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.conn_id = conn_id

    def get_conn(self) -> PgpKeys:
        connection = self.get_connection(self.conn_id)
        private_key, signer_key = (connection.extra_dejson.get(name) or None for name in ("private_key", "signer_key"))
        return PgpKeys(passphrase=connection.password, private_key=private_key, signer_key=signer_key)


class BookshopWarehouseHook(PostgresHook):
    """The PostgreSQL warehouse. It also takes a connection of type `postgres`."""

    conn_name_attr = "conn_id"
    default_conn_name = WAREHOUSE_CONN_ID
    conn_type = "bookshop_warehouse"
    hook_name = "Bookshop warehouse"

    def __init__(self, conn_id: str = WAREHOUSE_CONN_ID, **kwargs: Any) -> None:
        super().__init__(conn_id=conn_id, **kwargs)

    @property
    def dialect_name(self) -> str:
        return "postgresql"

    @cached_property
    def warehouse(self) -> Warehouse:
        connection = self.connection
        own = {name: getattr(connection, name) for name in ("host", "port", "login", "password")}
        parameters = libpq_parameters(own | {"schema": self.database or connection.schema}, connection.extra_dejson)
        uses_iam = _is_on(connection.extra_dejson.get("iam"), default=False)
        return Warehouse(parameters, self._iam_login if uses_iam else dict)

    def as_source(self) -> PostgreSQL:
        """A reader for this database, for when it is the source of a load or of an export."""
        from bookshop_ingest.sources.databases.postgresql import PostgreSQL

        connection = self.connection
        address = f"postgres://{connection.host or 'localhost'}:{connection.port or 5432}/{connection.schema or ''}"
        return PostgreSQL(address, self.warehouse.current_parameters)

    def _iam_login(self) -> dict[str, Any]:
        user, token, port = self.get_iam_token(self.connection)
        return {"user": user, "password": token, "port": port}

    def destination(
        self, target: str | ddl.DdlFile, options: Options, context: Context | None = None, dag: DAG | None = None
    ) -> Destination:
        from bookshop_ingest.load.run import Destination

        return Destination(self.warehouse, target, options, _ledger_task(context), folders=sql_folders(dag))

    @_task_errors()
    def create_table(self, table_file: str) -> None:
        """Run a table's `.sql` file as a load would: only if it has changed, or the table is missing."""
        from bookshop_ingest.tables.table_files import prepare_table

        notes: list[str] = []
        with self.warehouse.connect() as connection:
            prepare_table(connection, ddl.resolve_table(table_file, sql_folders()), notes)
        for note in notes:
            self.log.info("%s", note)

    @_task_errors()
    def create_missing_tables(self, table: str, options: Options) -> None:
        """Make what a load with these options would write to, and change nothing that is there."""
        from bookshop_ingest.feeds.creating import create_missing_tables

        create_missing_tables(self.destination(ddl.resolve_table(table, sql_folders()), options))

    @_task_errors()
    def undo(self, load_id: int, *, dry_run: bool = False) -> str:
        """Take back one load, and return what was done."""
        from bookshop_ingest.repairs.undo import undo

        task = _ledger_task()
        return undo(
            self.warehouse, load_id, BookshopStorageHook.is_stored, is_dry_run=dry_run, task=task, by=triggering_user()
        )

    @_task_errors()
    def accept(self, load_id: int, *, skip: bool = False, restored: bool = False, dry_run: bool = False) -> str:
        """Let a refused delivery through on the next run, and return a description of what that run will do.

        :param skip: instead of letting the delivery through, set it aside or give up its rejected rows
        :param restored: the table has changed because it was restored, so the deliveries that it lacks should reload
        """
        from bookshop_ingest.repairs.accept import accept

        task = _ledger_task()
        return accept(
            self.warehouse, load_id, skip=skip, restored=restored, is_dry_run=dry_run, task=task, by=triggering_user()
        )

    @_task_errors()
    def erase(self, table: str, column: str, value: str, *, dry_run: bool = False) -> str:
        """Permanently erase the rows that have this value, wherever Bookshop keeps them, and return what was done."""
        from bookshop_ingest.repairs.erase import erase

        return erase(self.warehouse, table, column, str(value), is_dry_run=dry_run, task=_ledger_task())

    @_task_errors()
    def copy_into(
        self,
        key: str,
        *,
        table: str,
        batch_rows: int = Options.batch_rows,
        storage_conn_id: str = STORAGE_CONN_ID,
        pattern: str = "*",
        pgp_conn_id: str | None = None,
        **options: Any,
    ) -> int:
        """Load one file unless it is loaded already, and return how many rows were accepted."""
        from bookshop_ingest.feeds.files import load_file

        target = ddl.resolve_table(table, sql_folders())
        destination = self.destination(
            target, Options(batch_rows=batch_rows, pgp_keys=pgp_keys(pgp_conn_id), **options)
        )
        with BookshopStorageHook(storage_conn_id).open(key) as (store, key):
            receipt = load_file(destination, storage_conn_id, store, key, pattern=pattern)
        self.log.info("%s", receipt)
        return receipt.accepted


# Operators


class BookshopTableOperator(BaseOperator):
    """The base of the operators whose `table` is a name or a `.sql` file.

    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    """

    template_fields: Sequence[str] = ("table",)
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers: ClassVar[dict[str, str]] = {"table": "sql"}
    ui_color = "#0d9488"
    ui_fgcolor = "#ffffff"

    def __init__(self, *, table: str, _linked_table: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table
        self._table_file = table if ddl.is_file_name(table) else None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Store a mapped task's table name as `_linked_table`, for its links. The API server may lack the file."""
        mapped = super().partial(**kwargs)
        if ddl.is_file_name(table := mapped.kwargs.get("table", "")):
            with suppress(Refusal):  # The task itself will say what is wrong.
                mapped.kwargs["_linked_table"] = ddl.table_name(
                    ddl.resolve_table(table, sql_folders(mapped.kwargs["dag"]))
                )
        return mapped

    def resolve_template_files(self) -> None:
        """Replace `table` with its file's text. No other field is read as a file, and `dags/sql` is searched too."""
        if self._table_file and self.table == self._table_file and self._is_literal_in_dag(self._table_file):
            with suppress(Refusal):  # One task should fail for a missing file, not the whole DAG.
                self.table = ddl.read_ddl_file(self._table_file, sql_folders(self.get_dag()))

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        if content is self.table:
            self.resolve_template_files()
            content = self.table
        if isinstance(content, str) and content.endswith(".sql") and id(content) not in (seen_oids or ()):
            return (jinja_env or self.get_template_env()).from_string(content).render(context)
        return super().render_template(content, context, jinja_env, seen_oids)

    def _is_literal_in_dag(self, table: str) -> bool:
        """Whether the DAG's own code gives this `table`. It does not if `expand` took the value from an XCom."""
        dag = self.get_dag()
        mapped: Any = dag.task_dict.get(self.task_id) if dag else None
        if not hasattr(mapped, "expand_input") or mapped.partial_kwargs.get("table") == table:
            return True
        written = mapped.expand_input.value
        if isinstance(written, dict):
            return isinstance(written.get("table"), list | tuple) and table in written["table"]
        return isinstance(written, list) and any(
            isinstance(each, dict) and each.get("table") == table for each in written
        )

    def _link_facts(self) -> dict[str, Any]:
        """What the task's links need to know, beside its table."""
        raise NotImplementedError

    @property
    def _target(self) -> str | ddl.DdlFile:
        """The table's name or its file, once the task's templates have been rendered."""
        if not (self._table_file and self._is_literal_in_dag(self._table_file)):
            return self.table
        if self.table == self._table_file:
            return ddl.resolve_table(self._table_file, sql_folders(self.get_dag()))
        return ddl.parse_ddl(self._table_file, self.table)

    def _push_target(self, context: Context) -> None:
        """Push the XCom that the task's links read. It is pushed early, so that they work while the task runs."""
        target = {"table": ddl.table_name(self._target), **self._link_facts()}
        instance: Any = (context or {}).get("ti")
        if getattr(instance, "map_index", None) not in (None, -1):
            target["label"] = getattr(instance, "rendered_map_index", None) or getattr(self, "reads", None)
        _push_xcom(context, TARGET_XCOM, target)


def _push_xcom(context: Context | None, key: str, value: Any) -> None:
    if instance := (context or {}).get("ti"):
        instance.xcom_push(key=key, value=value)


class BookshopLoadOperator(BookshopTableOperator):
    """The base of the loads. Each returns the number of rows accepted.

    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    :param columns: maps the source's names to columns, as in `{"Qty": "quantity"}`. A name mapped to None is dropped.
    :param version_column: the column whose highest value wins when a key comes again. By default it is `updated_at`,
        if the table has that. False means that the later load always wins.
    :param max_rejected: how many rows may be rejected before the whole delivery is refused: a count, or a share below 1
    :param null_values: texts that stand for no value, such as "n/a", in any column and any letter case
    :param decimal: the decimal mark, "." or ",", for when the values leave it in doubt
    :param date_order: "dmy", "mdy" or "ymd", for when the values leave it in doubt
    :param timezone: the zone of times that state none
    :param reload: read the whole endpoint, or load files that are loaded already
    :param children: maps each list in the records to a child table, as in `{"lines": "load_order_lines.sql"}`
    :param deleted_path: a JMESPath that is true for a record that stands for a deletion
    :param snapshot: True deletes the rows that the newest file, or an API's full read, lacks. "folder" takes the
        files of the newest folder as one snapshot.
    :param history: keep each state of each row in `<table>_history`, with `_valid_from` and `_valid_to`
    :param max_deleted: the share of its rows that a table may lose to a snapshot, or a period or a file to its
        correction. Above 1, it is their count.
    :param expect_every: fail the task if nothing has come for this long
    :param min_rows: refuse a file or a full read with fewer rows: a count or, below 1, a share of the usual size
    """

    def __init__(
        self,
        *,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        columns: Mapping[str, str | None] | None = None,
        version_column: str | Literal[False] | None = None,
        max_rejected: float = Options.max_rejected,
        null_values: Sequence[str] = (),
        decimal: str | None = None,
        date_order: str | None = None,
        timezone: str = Options.timezone,
        reload: bool = False,
        children: Mapping[str, str] | None = None,
        deleted_path: str | None = None,
        snapshot: bool | Literal["folder"] = False,
        history: bool = False,
        max_deleted: float = Options.max_deleted,
        expect_every: timedelta | None = None,
        min_rows: float = Options.min_rows,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.warehouse_conn_id = warehouse_conn_id
        self.columns = columns
        self.version_column = version_column
        self.max_rejected = max_rejected
        self.null_values = null_values
        self.decimal = decimal
        self.date_order = date_order
        self.timezone = timezone
        self.reload = reload
        self.children = children
        self.deleted_path = deleted_path
        self.snapshot = snapshot
        self.history = history
        self.max_deleted = max_deleted
        self.expect_every = expect_every
        self.min_rows = min_rows
        self._run: FeedRun | None = None
        self._is_dry_run = False

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the source, and each table with its columns and the number of rows written."""
        import bookshop_lineage

        if not (self._run and hasattr(self._run, "table")):
            return None
        return bookshop_lineage.of_load(
            self._source_url(self._run), BookshopWarehouseHook(self.warehouse_conn_id), self._run
        )

    def _source_url(self, run: FeedRun) -> str:
        return run.source

    @property
    def refusals(self) -> Mapping[str, str]:
        """The headline of each of this try's refusals, for alerts. The key is a digest of its delivery or range."""
        return self._run.refusals if self._run else {}

    @property
    def _is_routine(self) -> bool:
        """Whether the task reads everything that is new. A backfill, which reads a given range, does not."""
        return True

    def _link_facts(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}

    def written_tables(self) -> list[str]:
        """The names of its table, its child tables and its history, as far as they are known before the task runs."""
        self.resolve_template_files()
        return written_tables(self._target, Options.of(self), sql_folders(self.get_dag()))

    def check(self, warehouse: Warehouse) -> None:
        """Refuse options that do not fit each other or the table, without connecting to the source.

        :param warehouse: an empty warehouse to try the table in
        """
        from bookshop_ingest.feeds.checking import check_feed
        from bookshop_ingest.load.run import Destination

        folders = sql_folders(self.get_dag())
        destination = Destination(warehouse, self._target, Options.of(self), is_dry_run=True, folders=folders)
        check_feed(destination, needs_key=isinstance(self, BookshopIncrementalOperator))

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        """Run outside Airflow, once the templates have been rendered."""
        self._is_dry_run = dry_run
        self.execute({})
        assert self._run
        return self._run.receipt

    def _destination(self, options: Options, context: Context) -> Destination:
        hook = BookshopWarehouseHook(self.warehouse_conn_id)
        return replace(hook.destination(self._target, options, context, self.get_dag()), is_dry_run=self._is_dry_run)

    def _options(self) -> Options:
        return Options.of(self)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        """Return the feed, which is identified by its unrendered templates, and the source that this run reads."""
        raise NotImplementedError

    @contextmanager
    def _running(self, context: Context) -> Iterator[FeedRun]:
        """Open a run of the feed, and report what it has loaded when it ends, even if it fails partway."""
        from bookshop_ingest.load.run import FeedRun

        with _task_errors():
            self._push_target(context)
            options = self._options()
            destination = self._destination(options, context)
            run = self._run = FeedRun(destination, *self._feed(options), is_whole=self._is_routine)
            try:
                with run.recorded():
                    yield run
            except LoadError:
                if run.receipts:
                    self._report(context, run)
                raise
            if not run.is_deferred:
                self._report(context, run)

    def _report(self, context: Context, run: FeedRun) -> None:
        self.log.info("%s", run.receipt_for_log)
        receipt = run.receipt
        _push_xcom(context, RECEIPT_XCOM, receipt.as_dict())
        for outlet in self.outlets:
            if isinstance(outlet, Asset) and "outlet_events" in (context or {}):
                context["outlet_events"][outlet].extra.update(receipt.as_dict())

    def on_kill(self) -> None:
        if self._run:
            self._run.warehouse.cancel()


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
        with _task_errors():
            return load_file(self._destination(self._options(), {}), "", LocalFiles(), str(file), pattern=self.pattern)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        return Feed(self.conn_id, *self._unrendered, options.selector), self.prefix

    def _options(self) -> Options:
        return replace(super()._options(), pgp_keys=pgp_keys(self.pgp_conn_id))


class BookshopFileSensor(BaseSensorOperator):
    """Wait in the triggerer until a file is there, in S3 or on an SFTP or FTP server.

    :param key: a shell pattern for the file's key or URL (templated)
    :param conn_id: a connection of type `bookshop_storage`, `aws`, `sftp` or `ftp`
    """

    template_fields: Sequence[str] = ("key",)

    def __init__(self, *, key: str, conn_id: str = STORAGE_CONN_ID, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.key = key
        self.conn_id = conn_id

    def execute(self, context: Context) -> None:
        with _task_errors():
            if _file_has_arrived(self.conn_id, self.key):
                return
        trigger = BookshopFileTrigger(self.conn_id, self.key, self.poke_interval)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=self.timeout))

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        if event["refusal"]:
            raise AirflowFailException(event["refusal"])


def _file_has_arrived(conn_id: str, key: str) -> bool:
    """Whether a file matches the key. An outage counts as no file, so that the wait goes on."""
    hook = BookshopStorageHook(conn_id)
    try:
        return hook.has_file(key)
    except Outage as outage:
        hook.log.warning("%s", outage)
        return False


class BookshopFileTrigger(BaseTrigger):
    """Fires when a file is there, or when the store refuses the request to look for it.

    :param conn_id: the store's connection
    :param key: a shell pattern for the file's key or URL
    :param poke_interval: the seconds between checks for the file
    """

    def __init__(self, conn_id: str, key: str, poke_interval: float) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.key = key
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "bookshop.BookshopFileTrigger", {
            "conn_id": self.conn_id,
            "key": self.key,
            "poke_interval": self.poke_interval,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            while not await asyncio.to_thread(_file_has_arrived, self.conn_id, self.key):
                await asyncio.sleep(self.poke_interval)
        except Refusal as refusal:
            yield TriggerEvent({"refusal": str(refusal)})
        else:
            yield TriggerEvent({"refusal": None})


class BookshopIncrementalOperator(BookshopLoadOperator):
    """The base of the loads that read only what has changed.

    It also takes the arguments that all loads share, which `BookshopLoadOperator` explains.

    :param since: where to start reading. By default, that is `lookback` before the watermark, which is the highest
        version read so far. With `since` or `until`, the watermark does not move. (templated)
    :param until: where to stop reading, exclusive. By default, now. (templated)
    :param lookback: how far before the watermark to resume, so that late records are read
    :param full_read_every: how often to read everything, which finds changes that came too late for `lookback`
    """

    def __init__(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        lookback: timedelta = timedelta(hours=1),
        full_read_every: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.since = since
        self.until = until
        self.lookback = lookback
        self.full_read_every = full_read_every

    def check(self, warehouse: Warehouse) -> None:
        _ = self._range  # Building the range refuses a bad `since`, `until` or duration.
        super().check(warehouse)

    @property
    def _range(self) -> Range:
        since, until = parse_moment(self.since, "since"), parse_moment(self.until, "until")
        every = None if self.full_read_every is None else _duration(self.full_read_every, "full_read_every")
        return Range(since, until, _duration(self.lookback, "lookback"), full_read_every=every)

    @property
    def _is_routine(self) -> bool:
        return not (parse_moment(self.since, "since") or parse_moment(self.until, "until"))


class BookshopSqlToWarehouseOperator(BookshopIncrementalOperator):
    """Merge a table or a query of another database into a table. Later runs read only what has changed.

    It also takes `since`, `lookback` and the others that `BookshopIncrementalOperator` explains, and those that all
    loads share, which `BookshopLoadOperator` explains.

    :param conn_id: any of Airflow's SQL connections
    :param source: a table or a view there, such as "shop.items" (templated)
    :param query: a select, in place of `source` (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    """

    template_fields: Sequence[str] = ("source", "query", "since", "until", "table")
    template_fields_renderers: ClassVar[dict[str, str]] = {"table": "sql", "query": "sql"}

    def __init__(self, *, conn_id: str, source: str | None = None, query: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.source = source
        self.query = query
        self._unrendered = source and str(source), query and str(query)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self._selection.name + (f" from {self.since}" if self.since else "")

    def execute(self, context: Context) -> int:
        from bookshop_ingest.feeds.databases import DatabaseFeed

        with self._running(context) as run:
            DatabaseFeed(run, source_database(self.conn_id), self._selection, self._range).load()
        return run.receipt.accepted

    @property
    def _selection(self) -> Selection:
        return Selection(self.source, self.query)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        written = Selection(*self._unrendered)
        return Feed(self.conn_id, f"{self.conn_id}:{written.name}"), f"{self.conn_id}:{self._selection.name}"

    def _source_url(self, run: FeedRun) -> str:
        return self._selection.url_at(source_database(self.conn_id).address)


class BookshopApiToWarehouseOperator(BookshopIncrementalOperator):
    """Merge every page of an endpoint into a table. Later runs read only what has changed.

    It also takes `since`, `lookback` and the others that `BookshopIncrementalOperator` explains, and those that all
    loads share, such as `columns` and `children`, which `BookshopLoadOperator` explains.

    :param endpoint: a path under the connection's base URL, with any query of its own (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param conn_id: the API's connection, whose extras hold its settings
    :param start: where a full read begins, as a date, a time, or a `timedelta` before now
    :param records: a function that takes a client, `since` and `until`, and yields the records in place of the pages
    :param api: settings that override the connection's extras for this endpoint. docs/apis.md lists them.
    """

    template_fields: Sequence[str] = ("endpoint", "since", "until", "table")

    def __init__(
        self,
        *,
        endpoint: str,
        conn_id: str = API_CONN_ID,
        start: str | date | timedelta | None = None,
        records: Records | None = None,
        api: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.conn_id = conn_id
        self.start = start
        self.records = records
        self.api = api
        self._unrendered_endpoint = str(endpoint)

    @property
    def reads(self) -> str:
        """What an alert calls the task, if it is mapped and has no `map_index_template`."""
        return self.endpoint.partition("?")[0] + (f" from {self.since}" if self.since else "")

    @cached_property
    def hook(self) -> BookshopApiHook:
        return BookshopApiHook(
            self.conn_id, api=self.api, warehouse_conn_id=self.warehouse_conn_id, timezone=self.timezone
        )

    def execute(self, context: Context) -> int:
        with self._running(context) as run:
            self._api_feed(run).load()
        return run.receipt.accepted

    def check(self, warehouse: Warehouse) -> None:
        check_endpoint(self.endpoint)
        ApiSettings().overridden(self.api or {})
        super().check(warehouse)

    def load_now(self, *, dry_run: bool = False) -> Receipt:
        with _task_errors():
            # Get any OAuth token first. Storing it needs the ledger's lock, which a dry run's transaction may hold.
            self.hook.client.auth.headers()
        return super().load_now(dry_run=dry_run)

    def _feed(self, options: Options) -> tuple[Feed, str]:
        check_endpoint(self.endpoint)
        written = source_name(self.conn_id, self._unrendered_endpoint)
        return Feed(self.conn_id, written), source_name(self.conn_id, self.endpoint)

    def _link_facts(self) -> dict[str, Any]:
        own = {"api_conn_id": self.conn_id, "console_url": (self.api or {}).get("console_url")}
        return super()._link_facts() | own | {"endpoint": self.endpoint.partition("?")[0]}

    def _source_url(self, run: FeedRun) -> str:
        return f"{self.hook.api.base_url.rstrip('/')}/{self.endpoint.lstrip('/')}"

    def _api_feed(self, run: FeedRun) -> ApiFeed:
        from bookshop_ingest.feeds.api import ApiFeed

        start = (
            _duration(self.start, "start") if isinstance(self.start, timedelta) else parse_moment(self.start, "start")
        )
        return ApiFeed(run, self.hook.client, self.endpoint, replace(self._range, start=start), self.records)

    def on_kill(self) -> None:
        super().on_kill()
        if "hook" in vars(self) and "client" in vars(self.hook):
            self.hook.client.cancelled.set()


def _duration(value: timedelta | float, name: str) -> timedelta:
    with suppress(TypeError, ValueError, OverflowError):
        if (duration := value if isinstance(value, timedelta) else timedelta(seconds=value)) >= timedelta():
            return duration
    raise Refusal(f"{name}= must be a timedelta or a number of seconds, 0 or more")


class BookshopExportToWarehouseOperator(BookshopApiToWarehouseOperator):
    """Start an export job, wait for it, and merge its result into a table.

    A retry takes up the same job. A clear, a manual failure, a kill or a timeout cancels it.

    It also takes the arguments of `BookshopApiToWarehouseOperator`, except `records`, and those that
    `BookshopIncrementalOperator` and `BookshopLoadOperator` explain.

    :param endpoint: what the job is to export, such as "orders" (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param deferrable: wait in the triggerer, not on a worker. The default is Airflow's `default_deferrable`.
    :param poll_interval: how long to wait between checks on the job, as a `timedelta` or in seconds
    :param export_timeout: how long the job may take over all the task's tries, as a `timedelta` or in seconds
    """

    def __init__(
        self,
        *,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        poll_interval: timedelta | float = 30,
        export_timeout: timedelta | float = timedelta(hours=6),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.records:
            raise ValueError("An export has no use for records=; use BookshopApiToWarehouseOperator")
        self.deferrable = deferrable
        self.poll_interval = poll_interval
        self.export_timeout = export_timeout
        self._export: ExportFeed | None = None

    def execute(self, context: Context) -> int:
        with self._exporting(context) as export:
            ticket = self._claim(context, export)
            export.run.is_deferred = self.deferrable
            if not self.deferrable:
                export.wait(ticket, self._poll_seconds)
                export.load(ticket.span)
        if self.deferrable:
            self._defer(ticket)
        return export.run.receipt.accepted

    def execute_complete(self, context: Context, event: dict[str, Any], ticket: dict[str, Any] | None = None) -> int:
        with self._exporting(context, event["job_id"]) as export:
            export.load(export.resume(event, exports.Ticket.from_json(ticket) if ticket else None))
        return export.run.receipt.accepted

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            # A deferral that times out never reaches execute_complete, and Airflow cancels nothing.
            if stored := _stored_ticket(context):
                exports.abandon(self.hook.api, stored.job_id)
            raise

    def on_kill(self) -> None:
        if self._export:
            exports.abandon(self.hook.api, self._export.job_id)
        super().on_kill()

    @property
    def _poll_seconds(self) -> float:
        return _duration(self.poll_interval, "poll_interval").total_seconds()

    def _link_facts(self) -> dict[str, Any]:
        return super()._link_facts() | {"job_id": self._export.job_id if self._export else None}

    @contextmanager
    def _exporting(self, context: Context, job_id: str | None = None) -> Iterator[ExportFeed]:
        from bookshop_ingest.feeds.exports import ExportFeed

        with self._running(context) as run:
            self._export = ExportFeed(self._api_feed(run), job_id)
            if job_id:
                self._push_target(context)
            yield self._export

    def _claim(self, context: Context, export: ExportFeed) -> exports.Ticket:
        from bookshop_ingest.feeds.exports import ExportOrder

        store = (context or {}).get("task_state_store")

        def save(ticket: exports.Ticket) -> None:
            if store is not None:
                store.set(EXPORT_STATE_KEY, ticket.to_json())

        order = ExportOrder(
            timeout=_duration(self.export_timeout, "export_timeout"),
            conn_id=self.conn_id,
            api=dict(self.api or {}),
            warehouse_conn_id=self.warehouse_conn_id,
            # Clearing a task raises its max_tries and a retry does not, which tells the two apart.
            round=getattr((context or {}).get("ti"), "max_tries", None),
        )
        ticket = export.claim(order, _stored_ticket(context), save)
        self._push_target(context)  # The target now has the job's id, so the console's link can lead to it.
        return ticket

    def _defer(self, ticket: exports.Ticket) -> None:
        deadline = ticket.deadline
        if self.execution_timeout:  # Airflow does not enforce it on a deferred task.
            deadline = min(deadline, time.time() + self.execution_timeout.total_seconds())
        self.defer(
            trigger=BookshopExportTrigger(
                self.conn_id,
                str(ticket.job_id),
                self._poll_seconds,
                deadline=deadline,
                api=self.api,
                warehouse_conn_id=self.warehouse_conn_id,
            ),
            method_name="execute_complete",
            kwargs={"ticket": ticket.to_json()},
            # The trigger reports the deadline itself, with the API's reason. This timeout is in case it never runs.
            timeout=timedelta(seconds=max(deadline - time.time(), 0) + 120),
        )


def _stored_ticket(context: Context | None) -> exports.Ticket | None:
    store = (context or {}).get("task_state_store")
    stored = None if store is None else store.get(EXPORT_STATE_KEY)
    return exports.Ticket.from_json(stored) if isinstance(stored, dict) else None


class BookshopExportTrigger(BaseTrigger):
    """Fires when an export job has ended, or at the deadline.

    :param conn_id: the API's connection
    :param job_id: the id that the API gave the job
    :param poll_interval: the seconds between checks on the job
    :param deadline: when to stop waiting, in seconds since 1970, so that it holds after a restart. None is no limit.
    :param api: settings that override the connection's extras
    :param warehouse_conn_id: the warehouse in which a refresh token that rotates is kept
    """

    def __init__(
        self,
        conn_id: str,
        job_id: str,
        poll_interval: float = 30,
        *,
        deadline: float | None = None,
        api: Mapping[str, Any] | None = None,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.job_id = job_id
        self.poll_interval = poll_interval
        self.deadline = deadline
        self.api = api
        self._hook = BookshopApiHook(conn_id, api=api, warehouse_conn_id=warehouse_conn_id)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_id": self.job_id, "poll_interval": self.poll_interval}
        optional: dict[str, Any] = {
            name: value for name, value in (("deadline", self.deadline), ("api", self.api)) if value
        }
        if self._hook.warehouse_conn_id != WAREHOUSE_CONN_ID:
            optional["warehouse_conn_id"] = self._hook.warehouse_conn_id
        return "bookshop.BookshopExportTrigger", arguments | optional

    async def run(self) -> AsyncIterator[TriggerEvent]:
        status, reason = await poll_until_ended(self._poll, self.poll_interval, self.deadline)
        yield TriggerEvent({"job_id": self.job_id, "status": status, "reason": reason})

    async def on_kill(self) -> None:
        await self._hook.async_cancel_export(self.job_id)

    async def _poll(self) -> tuple[str, str]:
        """Get the job's status and reason through the hook's public method, since a subclass may override that."""
        try:
            return await self._hook.async_export_status(self.job_id), self._hook.export_reason
        except AirflowException as error:
            raise (Refusal if isinstance(error, AirflowFailException) else Outage)(*str(error).splitlines()) from None


class BookshopWarehouseToS3Operator(BookshopTableOperator):
    """Write one state of a table or a view to S3 as Parquet, and return the URL of its manifest.

    Each run has a folder of its own under the prefix, which a retry empties first.

    :param table: the name of a table or a view, or the `.sql` file that names it (templated)
    :param prefix: a prefix in the connection's bucket, or an `s3://` URL (templated)
    :param conn_id: a connection of type `bookshop_storage` or `aws`
    :param warehouse_conn_id: the connection to the PostgreSQL warehouse
    """

    template_fields: Sequence[str] = ("table", "prefix")

    def __init__(
        self, *, prefix: str, conn_id: str = STORAGE_CONN_ID, warehouse_conn_id: str = WAREHOUSE_CONN_ID, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.prefix = prefix
        self.conn_id = conn_id
        self.warehouse_conn_id = warehouse_conn_id
        self._folder_url: str | None = None

    def execute(self, context: Context) -> str:
        from bookshop_ingest.exporting.parquet import export_table, folder_for
        from bookshop_ingest.sources.files.s3 import Bucket

        with _task_errors(), BookshopStorageHook(self.conn_id).open(self.prefix) as (bucket, prefix):
            if not isinstance(bucket, Bucket):
                raise Refusal(f"The connection {self.conn_id} is not for S3; give conn_id= one of type aws")
            self._push_target(context)
            hook, table = BookshopWarehouseHook(self.warehouse_conn_id), ddl.table_name(self._target)
            folder = folder_for(prefix, _ledger_task(context))
            export = export_table(hook.as_source(), table, bucket, folder)
        self._folder_url = bucket.url(prefix)
        self.log.info("%s: %d rows in %d files, which %s lists", table, export.rows, export.files, export.manifest_url)
        return export.manifest_url

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the table that was read and the prefix that was written to."""
        import bookshop_lineage

        hook, table = BookshopWarehouseHook(self.warehouse_conn_id), ddl.table_name(self._target)
        return bookshop_lineage.of_export(hook, table, self._folder_url) if self._folder_url else None

    def _link_facts(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}


class BookshopCheckOperator(BookshopTableOperator):
    """The base of the checks, which take any SQL connection.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    def __init__(self, *, conn_id: str = WAREHOUSE_CONN_ID, redshift_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.redshift_conn_id = redshift_conn_id
        self._findings: dict[str, Any] = {}

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Tell OpenLineage the table and what the check found."""
        import bookshop_lineage

        return bookshop_lineage.of_check(self._sql_hook(), ddl.table_name(self._target), **self._findings)

    def _sql_hook(self) -> Any:
        return BaseHook.get_connection(self._sql_conn_id).get_hook()

    @property
    def _sql_conn_id(self) -> str:
        return self.redshift_conn_id or self.conn_id

    def _link_facts(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self._sql_conn_id}

    def _prepare_query(self, context: Context) -> tuple[table_checks.FirstRow, str]:
        """Push the target for the task's links, and return a function that runs a query, and the table's name."""
        self._push_target(context)
        return self._sql_hook().get_first, ddl.table_name(self._target)


class HasRowsOperator(BookshopCheckOperator):
    """Fail if a table is empty.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    def execute(self, context: Context) -> None:
        with _task_errors():
            first_row, name = self._prepare_query(context)
            self._findings["has_rows"] = table_checks.has_rows(first_row, name)
            if not self._findings["has_rows"]:
                raise Refusal(f"{name} has no rows; see the receipt of its load")
        self.log.info("%s has rows", name)


class CountRowsOperator(BookshopCheckOperator):
    """Return how many rows a table has for one day.

    :param table: the table's name, or the `.sql` file that names it (templated)
    :param day: the day to count, as a date or as ISO text (templated)
    :param date_column: the column that holds each row's day. If it holds times, the day is in UTC.
    :param conn_id: any SQL connection. By default, the warehouse.
    :param redshift_conn_id: a connection to use in place of `conn_id`
    """

    template_fields: Sequence[str] = ("table", "day")

    def __init__(self, *, day: str | date, date_column: str = "order_date", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.date_column = date_column

    def execute(self, context: Context) -> int:
        with _task_errors():
            if (moment := parse_moment(self.day, "day")) is None:
                raise Refusal("day= is empty; for a run with no logical date, use {{ dag_run.run_after | ds }}")
            first_row, name = self._prepare_query(context)
            count = table_checks.count_day(first_row, name, self.date_column, moment.date())
        self._findings["rows"] = count
        self.log.info("%s has %d rows for %s", name, count, moment.date())
        return count


if __name__ != "bookshop":
    # `include.bookshop` must give the very same classes, as plugins match links on `__module__`.
    sys.modules[__name__] = importlib.import_module("bookshop")
