"""Bookshop's hooks, operators and trigger: Airflow's face of the engine in `bookshop_ingest`.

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
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from weakref import WeakKeyDictionary

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Asset, BaseHook, BaseOperator, Connection, Context, conf, get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, TaskDeferralTimeout
from airflow.triggers.base import BaseTrigger, TriggerEvent

from bookshop_ingest.errors import LoadError, Outage, Refusal
from bookshop_ingest.options import Options
from bookshop_ingest.postgres import ddl
from bookshop_ingest.postgres.database import Warehouse, libpq_parameters, sql_state
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.postgres.ledger.loads import Task
from bookshop_ingest.sources.api import exports
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.export_watcher import ExportWatcher
from bookshop_ingest.sources.api.settings import Api, ApiSettings, base_url, parse_moment, source_name

if TYPE_CHECKING:
    import httpx
    import jinja2
    from airflow.providers.common.sql.hooks.sql import DbApiHook

    from bookshop_ingest.load.destination import Destination
    from bookshop_ingest.receipt import Receipt
    from bookshop_ingest.sources.api.span import Span
    from bookshop_ingest.sources.files.stores import Bucket

API_CONN_ID = "bookshop_api_default"
STORAGE_CONN_ID = "bookshop_storage_default"
WAREHOUSE_CONN_ID = "bookshop_warehouse_default"
RECEIPT_XCOM = "receipt"
TARGET_XCOM = "target"
EXPORT_STATE_KEY = "bookshop_export"

_WATCHERS: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, ExportWatcher]] = WeakKeyDictionary()


@contextmanager
def _task_errors() -> Iterator[None]:
    """A refusal fails the task at once. An outage leaves it its retries."""
    try:
        yield
    except LoadError as error:
        raise (AirflowFailException if isinstance(error, Refusal) else AirflowException)(str(error)) from None


def sql_folders(dag: DAG | None = None) -> list[Path]:
    """Where a table's `.sql` file is sought."""
    own = [dag.folder, *(dag.template_searchpath or ()), f"{dag.folder}/sql"] if dag else []
    return [*map(Path, own), Path(conf.get("core", "dags_folder"), "sql"), Path(__file__).parents[1] / "dags/sql"]


# Hooks


class BookshopApiHook(BaseHook):
    """A shop's REST API.

    :param api: settings that override the connection's extras
    """

    conn_name_attr = "conn_id"
    default_conn_name = API_CONN_ID
    conn_type = "bookshop"
    hook_name = "Bookshop API"

    def __init__(self, conn_id: str = API_CONN_ID, *, api: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.overrides = api or {}
        self.export_reason = ""
        self._api: Api | None = None

    @property
    def api(self) -> Api:
        if self._api is None:
            self._api = self._api_from(self.get_connection(self.conn_id))
        return self._api

    async def _read_api(self) -> Api:
        # Reading the extras masks their secrets, with a blocking call to the triggerer.
        return await asyncio.to_thread(self._api_from, await self.aget_connection(self.conn_id))

    @property
    def _watcher(self) -> ExportWatcher:
        """One for all of a triggerer's jobs with this API, which a restart starts at once."""
        watchers = _WATCHERS.setdefault(asyncio.get_running_loop(), {})
        if (key := (type(self), self.conn_id, repr(self.overrides))) not in watchers:
            watchers[key] = ExportWatcher(self._read_api)
        return watchers[key]

    def _api_from(self, connection: Connection) -> Api:
        settings = ApiSettings.parse(connection.extra_dejson, self.overrides)
        url = base_url(connection.host, connection.port, connection.schema)
        return Api(url, settings, connection.login, connection.password)

    @cached_property
    def _client(self) -> Client:
        return Client(self.api)

    @cached_property
    def client(self) -> Client:
        """Makes its requests through `get_conn`, which a subclass may override."""
        self._client.http = self.get_conn()
        return self._client

    @_task_errors()
    def get_conn(self) -> httpx.Client:
        return self._client.http

    @_task_errors()
    def fetch(self, endpoint: str, since: str | date | None = None) -> list[dict[str, Any]]:
        """Every record of every page, in memory. Numbers with a fraction are `Decimal`."""
        from bookshop_ingest.feeds import api as api_feeds

        return api_feeds.fetch(self.client, endpoint, parse_moment(since, "since"))

    @_task_errors()
    def load_to_warehouse(
        self,
        rows: Iterable[Mapping[str, Any]],
        table: str,
        *,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        **options: Any,
    ) -> int:
        """Merge records into a table, and return how many were accepted."""
        from bookshop_ingest.feeds import api as api_feeds

        destination = BookshopWarehouseHook(warehouse_conn_id).destination(_target(table), Options(**options))
        receipt = api_feeds.load_records(destination, rows, source=f"{self.conn_id}:records")
        self.log.info("%s", receipt)
        return receipt.accepted

    @_task_errors()
    def start_export(self, endpoint: str, since: str | date | None = None) -> str:
        return exports.start(self.client, endpoint, parse_moment(since, "since"), None, key=str(uuid.uuid4()))

    async def async_export_status(self, job_id: str) -> str:
        """One of pending, ready, failed and cancelled. `export_reason` then has the API's word on why."""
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
        # A client of its own, since the task's may have been told to stop.
        client = Client(self.api)
        with client.http:
            exports.cancel(client, job_id)

    @_task_errors()
    def fetch_export(self, job_id: str) -> list[dict[str, Any]]:
        from bookshop_ingest.feeds import api as api_feeds

        return api_feeds.fetch_export(self.client, job_id)


class BookshopStorageHook(BaseHook):
    """The S3 bucket where partners put their files. It also takes a connection of type `aws`."""

    conn_name_attr = "conn_id"
    default_conn_name = STORAGE_CONN_ID
    conn_type = "bookshop_storage"
    hook_name = "Bookshop storage"

    def __init__(self, conn_id: str = STORAGE_CONN_ID) -> None:
        super().__init__()
        self.conn_id = conn_id

    @cached_property
    def _extras(self) -> dict[str, Any]:
        return dict(self.get_connection(self.conn_id).extra_dejson)

    @cached_property
    def _client(self) -> Any:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        # S3Hook would take a missing connection for a wish to use the machine's own credentials.
        _ = self._extras
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*expected connection type 'aws'")
            return S3Hook(aws_conn_id=self.conn_id).get_conn()

    def get_conn(self) -> Any:
        """A boto3 S3 client."""
        return self._client

    def locate(self, key: str) -> tuple[Bucket, str]:
        """The bucket and the key of an `s3://` URL, or of a key in the connection's bucket."""
        from bookshop_ingest.sources.files.stores import Bucket

        if key.startswith("s3://"):
            name, _, key = key.removeprefix("s3://").partition("/")
        elif not (name := self._extras.get("bucket", "")):
            raise Refusal(
                f"The connection {self.conn_id} names no bucket; set its extra `bucket`, or give an s3:// URL"
            )
        return Bucket(self._client, name), key

    @_task_errors()
    def list_keys(self, prefix: str = "") -> list[str]:
        """The files under a prefix, ready for `copy_into`: URLs if the prefix is one."""
        bucket, key_prefix = self.locate(prefix)
        return [key if key_prefix == prefix else file.name for key, file in bucket.files(key_prefix).items()]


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
        user, password, port = connection.login, connection.password, connection.port
        if connection.extra_dejson.get("iam"):
            user, password, port = self.get_iam_token(connection)
        given = {"host": connection.host, "port": port, "dbname": connection.schema, "user": user, "password": password}
        return Warehouse(libpq_parameters(connection.extra_dejson | {k: v for k, v in given.items() if v}))

    def destination(self, target: str | ddl.DdlFile, options: Options, context: Context | None = None) -> Destination:
        from bookshop_ingest.load.destination import Destination

        with suppress(RuntimeError):  # Outside a task there is no context, and the ledger names none.
            context = context or get_current_context()
        instance = (context or {}).get("ti")
        known = {each.name: getattr(instance, each.name, None) for each in fields(Task)}
        task: dict[str, Any] = {name: value for name, value in known.items() if isinstance(value, str | int)}
        return Destination(self.warehouse, target, options, Task(**task))

    @_task_errors()
    def create_table(self, table_file: str) -> None:
        """Run a table's `.sql` file as a load would: only if it has changed, or the table is missing."""
        self.destination(_target(table_file), Options()).prepare()

    @_task_errors()
    def copy_into(
        self,
        key: str,
        *,
        table: str,
        batch_rows: int = Options.batch_rows,
        storage_conn_id: str = STORAGE_CONN_ID,
        **options: Any,
    ) -> int:
        """Load one S3 file unless it is loaded already, and return how many rows were accepted."""
        from bookshop_ingest.feeds import files as file_feeds

        destination = self.destination(_target(table), Options(batch_rows=batch_rows, **options))
        bucket, key = BookshopStorageHook(storage_conn_id).locate(key)
        receipt = file_feeds.load_file(destination, bucket.file(key))
        self.log.info("%s", receipt)
        return receipt.accepted


def _target(table: str) -> str | ddl.DdlFile:
    return ddl.parse_ddl(table, ddl.read_ddl_file(table, sql_folders())) if ddl.is_file_name(table) else table


# Operators


class BookshopTableOperator(BaseOperator):
    """The base of the operators whose `table` is a name or a `.sql` file."""

    template_fields: Sequence[str] = ("table",)
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers: ClassVar[dict[str, str]] = {"table": "sql"}
    ui_color = "#0d9488"
    ui_fgcolor = "#ffffff"

    def __init__(self, *, table: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table
        self._table_file = table if ddl.is_file_name(table) else None

    def resolve_template_files(self) -> None:
        """Only `table` can be a file, and it is also sought in `dags/sql`."""
        if self._table_file and self.table == self._table_file and self._is_written_in_dag(self._table_file):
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

    def _is_written_in_dag(self, table: str) -> bool:
        """False for a value that `expand` took from an XCom."""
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

    def _announce_target(self, context: Context) -> str | ddl.DdlFile:
        """The table, which is also pushed early so that the task's links work while it runs."""
        target: str | ddl.DdlFile = self.table
        if self._table_file and self._is_written_in_dag(self._table_file):
            is_read = self.table != self._table_file
            sql = self.table if is_read else ddl.read_ddl_file(self._table_file, sql_folders(self.get_dag()))
            target = ddl.parse_ddl(self._table_file, sql)
        name = target.table if isinstance(target, ddl.DdlFile) else target
        _push(context, TARGET_XCOM, {"table": name, **self._link_facts()})
        return target


def _push(context: Context | None, key: str, value: Any) -> None:
    if instance := (context or {}).get("ti"):
        instance.xcom_push(key=key, value=value)


class BookshopLoadOperator(BookshopTableOperator):
    """The base of the loads. Each returns the number of rows accepted."""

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
        self._warehouse: Warehouse | None = None

    def _link_facts(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self.warehouse_conn_id}

    def _destination(self, context: Context) -> Destination:
        target = self._announce_target(context)
        destination = BookshopWarehouseHook(self.warehouse_conn_id).destination(target, Options.of(self), context)
        self._warehouse = destination.warehouse
        return destination

    def _report(self, context: Context, receipt: Receipt) -> int:
        self.log.info("%s", receipt)
        _push(context, RECEIPT_XCOM, receipt.as_dict())
        for outlet in self.outlets:
            if isinstance(outlet, Asset) and "outlet_events" in (context or {}):
                context["outlet_events"][outlet].extra.update(receipt.as_dict())
        return receipt.accepted

    def on_kill(self) -> None:
        if self._warehouse:
            self._warehouse.cancel()


class BookshopFilesToWarehouseOperator(BookshopLoadOperator):
    """Load each new file under an S3 prefix, exactly once.

    :param prefix: a prefix in the connection's bucket, or an `s3://` URL
    :param pattern: a shell pattern that file names must match, in any case
    :param snapshot: make the table equal to the newest file, deleting the rows that it lacks
    :param skip: files to pass over, by key or by name
    """

    template_fields: Sequence[str] = ("prefix", "pattern", "table")

    def __init__(
        self,
        *,
        prefix: str,
        conn_id: str = STORAGE_CONN_ID,
        pattern: str = "*",
        snapshot: bool = False,
        max_deleted: float = Options.max_deleted,
        on_change: str | None = None,
        skip: Sequence[str] = (),
        encoding: str | None = None,
        sheet: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.prefix = prefix
        self.conn_id = conn_id
        self.pattern = pattern
        self.snapshot = snapshot
        self.max_deleted = max_deleted
        self.on_change = on_change
        self.skip = skip
        self.encoding = encoding
        self.sheet = sheet

    def execute(self, context: Context) -> int:
        from bookshop_ingest.feeds import files as file_feeds

        with _task_errors():
            destination = self._destination(context)
            bucket, prefix = BookshopStorageHook(self.conn_id).locate(self.prefix)
            try:
                receipt = file_feeds.load_prefix(destination, bucket, prefix, pattern=self.pattern, skip=self.skip)
            except file_feeds.FilesRefused as refused:
                self._report(context, refused.receipt)
                raise
            return self._report(context, receipt)


class BookshopApiToWarehouseOperator(BookshopLoadOperator):
    """Merge every page of an endpoint into a table.

    :param since: where to start. By default, at the watermark less `lookback`.
    :param until: where to end, exclusive
    :param api: settings that override the connection's extras, for this endpoint
    """

    template_fields: Sequence[str] = ("endpoint", "since", "until", "table")

    def __init__(
        self,
        *,
        endpoint: str,
        conn_id: str = API_CONN_ID,
        since: str | date | None = None,
        until: str | date | None = None,
        lookback: timedelta = timedelta(hours=1),
        api: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.conn_id = conn_id
        self.since = since
        self.until = until
        self.lookback = lookback
        self.api = api

    @cached_property
    def hook(self) -> BookshopApiHook:
        return BookshopApiHook(self.conn_id, api=self.api)

    def execute(self, context: Context) -> int:
        from bookshop_ingest.feeds import api as api_feeds

        with _task_errors():
            destination = self._destination(context)
            receipt = api_feeds.load_pages(
                destination, self.hook.client, self._source, self.endpoint, self._span(destination)
            )
            return self._report(context, receipt)

    @property
    def _source(self) -> str:
        return source_name(self.conn_id, self.endpoint)

    def _link_facts(self) -> dict[str, Any]:
        own = {"api_conn_id": self.conn_id, "console_url": (self.api or {}).get("console_url")}
        return super()._link_facts() | own | {"endpoint": self.endpoint.partition("?")[0]}

    def _span(self, destination: Destination) -> Span:
        from bookshop_ingest.feeds import api as api_feeds

        since, until = parse_moment(self.since, "since"), parse_moment(self.until, "until")
        return api_feeds.plan_span(
            destination, self.hook.api, self._source, since, until, _duration(self.lookback, "lookback")
        )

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

    :param deferrable: wait in the triggerer, not on a worker
    :param export_timeout: how long the job may take, over all tries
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
        self.deferrable = deferrable
        self.poll_interval = poll_interval
        self.export_timeout = export_timeout
        self._job_id: str | None = None

    def execute(self, context: Context) -> int:
        with _task_errors():
            destination = self._destination(context)
            with destination.begin(self._source).failures_recorded():
                ticket = self._claim(context, destination)
            self._job_id = job_id = str(ticket.job_id)
            self._announce_target(context)
            if self.deferrable:
                self._defer(ticket)
            with self._waiting(destination):
                exports.wait(self.hook.client, job_id, poll_interval=self._poll_seconds, deadline=ticket.deadline)
            return self._load(context, destination, ticket.span)

    def execute_complete(self, context: Context, event: dict[str, Any], ticket: dict[str, Any] | None = None) -> int:
        with _task_errors():
            self._job_id, reason = event["job_id"], event.get("reason", "")
            destination = self._destination(context)
            with self._waiting(destination):
                if event["status"] == "refused":
                    raise Refusal(reason)
                exports.Job(event["job_id"], exports.Status(event["status"]), reason).raise_unless_ready()
            # Only the ticket knows when the job began, and so how far the watermark may move.
            span = (
                exports.Ticket.from_json(ticket).span if ticket else replace(self._span(destination), is_routine=False)
            )
            return self._load(context, destination, span)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            # A deferral that times out never reaches execute_complete, and Airflow cancels nothing.
            if stored := _stored_ticket(context):
                self._job_id = stored.job_id
                self._cancel_job()
            raise

    def on_kill(self) -> None:
        self._cancel_job()
        super().on_kill()

    @property
    def _poll_seconds(self) -> float:
        return _duration(self.poll_interval, "poll_interval").total_seconds()

    def _link_facts(self) -> dict[str, Any]:
        return super()._link_facts() | {"job_id": self._job_id}

    def _claim(self, context: Context, destination: Destination) -> exports.Ticket:
        store = (context or {}).get("task_state_store")
        # A clear raises max_tries, and so tells itself from a retry.
        request = [self._source, self.since, self.until, getattr((context or {}).get("ti"), "max_tries", None)]
        wanted = exports.Ticket(
            request=str(request),
            key=str(uuid.uuid4()),
            span=self._span(destination),
            deadline=time.time() + _duration(self.export_timeout, "export_timeout").total_seconds(),
            conn_id=self.conn_id,
            api=dict(self.api or {}),
            endpoint=self.endpoint,
        )

        def save(ticket: exports.Ticket) -> None:
            if store is not None:
                store.set(EXPORT_STATE_KEY, ticket.to_json())

        return exports.claim(self.hook.client, wanted, _stored_ticket(context), save)

    def _defer(self, ticket: exports.Ticket) -> None:
        deadline = ticket.deadline
        if self.execution_timeout:  # Airflow does not enforce it on a deferred task.
            deadline = min(deadline, time.time() + self.execution_timeout.total_seconds())
        self.defer(
            trigger=BookshopExportTrigger(
                self.conn_id, str(ticket.job_id), self._poll_seconds, deadline=deadline, api=self.api
            ),
            method_name="execute_complete",
            kwargs={"ticket": ticket.to_json()},
            # The trigger reports the deadline itself, with the API's reason. This is for a dead triggerer.
            timeout=timedelta(seconds=max(deadline - time.time(), 0) + 120),
        )

    def _load(self, context: Context, destination: Destination, span: Span) -> int:
        from bookshop_ingest.feeds import api as api_feeds

        receipt = api_feeds.load_export(destination, self.hook.client, self._source, str(self._job_id), span)
        return self._report(context, receipt)

    @contextmanager
    def _waiting(self, destination: Destination) -> Iterator[None]:
        """A wait that fails goes in the ledger, and leaves no job behind."""
        try:
            with destination.begin(self._source).failures_recorded():
                yield
        except LoadError:
            self._cancel_job()
            raise

    def _cancel_job(self) -> None:
        job_id, self._job_id = self._job_id, None
        if job_id:
            try:
                self.hook.cancel_export(job_id)
            except AirflowException as error:
                self.log.warning("Export %s could not be cancelled: %s", job_id, error)


def _stored_ticket(context: Context | None) -> exports.Ticket | None:
    store = (context or {}).get("task_state_store")
    stored = None if store is None else store.get(EXPORT_STATE_KEY)
    return exports.Ticket.from_json(stored) if isinstance(stored, dict) else None


class BookshopExportTrigger(BaseTrigger):
    """Fires when an export job has ended, or at the deadline (in seconds since 1970)."""

    def __init__(
        self,
        conn_id: str,
        job_id: str,
        poll_interval: float = 30,
        *,
        deadline: float | None = None,
        api: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.job_id = job_id
        self.poll_interval = poll_interval
        self.deadline = deadline
        self.api = api
        self._hook = BookshopApiHook(conn_id, api=api)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_id": self.job_id, "poll_interval": self.poll_interval}
        optional = {name: value for name, value in (("deadline", self.deadline), ("api", self.api)) if value}
        return "bookshop.BookshopExportTrigger", arguments | optional

    async def run(self) -> AsyncIterator[TriggerEvent]:
        reason = ""
        while True:
            status, reason = await self._poll(reason)
            remaining = (self.deadline or float("inf")) - time.time()
            if status != exports.Status.PENDING or remaining <= 0:
                yield TriggerEvent({"job_id": self.job_id, "status": status, "reason": reason})
                return
            await asyncio.sleep(min(self.poll_interval, remaining))

    async def on_kill(self) -> None:
        await self._hook.async_cancel_export(self.job_id)

    async def _poll(self, last_reason: str) -> tuple[str, str]:
        try:
            return await self._hook.async_export_status(self.job_id), self._hook.export_reason
        except AirflowFailException as refusal:
            return "refused", str(refusal).splitlines()[0]
        except AirflowException as outage:
            if (reason := str(outage).splitlines()[0]) != last_reason:
                self.log.warning("Polling goes on: %s", outage)
            return exports.Status.PENDING.value, reason


class BookshopCheckOperator(BookshopTableOperator):
    """The base of the checks, which take any SQL connection."""

    def __init__(self, *, conn_id: str = WAREHOUSE_CONN_ID, redshift_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.redshift_conn_id = redshift_conn_id

    @property
    def _sql_conn_id(self) -> str:
        return self.redshift_conn_id or self.conn_id

    def _link_facts(self) -> dict[str, Any]:
        return {"warehouse_conn_id": self._sql_conn_id}

    def _select(self, context: Context, query: str, after: str) -> tuple[str, Any]:
        """The table's name, and the first row of `query FROM table after`."""
        conn_id = self._sql_conn_id
        target = self._announce_target(context)
        name = target.table if isinstance(target, ddl.DdlFile) else target
        hook: DbApiHook = BaseHook.get_connection(conn_id).get_hook()
        for parts in spellings(name):
            try:
                return name, hook.get_first(f"{query} from {quote(*parts)} {after}")
            except Exception as error:
                if sql_state(error) in ("42703", "42883"):
                    raise Refusal(f"{name} has no such column of dates; check date_column=", str(error)) from None
                if sql_state(error) not in ("42P01", "3F000"):
                    problem = f"Cannot read {name} through {conn_id}; check that the database is up, and the rights"
                    raise Outage(problem, str(error)) from None
        raise Refusal(f"The table {name} does not exist; check its name, and that its load comes first")


class HasRowsOperator(BookshopCheckOperator):
    """Fail if a table is empty."""

    def execute(self, context: Context) -> None:
        with _task_errors():
            name, row = self._select(context, "select 1", "limit 1")
            if not row:
                raise Refusal(f"{name} has no rows; see the receipt of its load")
        self.log.info("%s has rows", name)


class CountRowsOperator(BookshopCheckOperator):
    """Return how many rows a table has for one day. For a column of times, the day is UTC's."""

    template_fields: Sequence[str] = ("table", "day")

    def __init__(self, *, day: str | date, date_column: str = "order_date", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.day = day
        self.date_column = date_column

    def execute(self, context: Context) -> int:
        with _task_errors():
            if (moment := parse_moment(self.day, "day")) is None:
                raise Refusal("day= is empty; for a run with no logical date, use {{ dag_run.run_after | ds }}")
            day, column = moment.date(), quote(self.date_column)
            that_day = f"{column} >= '{day} 00:00:00+00' and {column} < '{day + timedelta(days=1)} 00:00:00+00'"
            is_date = f"extract(year from {column}) > 0"  # Fails for text, which would compare wrongly.
            name, (count,) = self._select(context, "select count(*)", f"where {that_day} and {is_date}")
        self.log.info("%s has %d rows for %s", name, count, day)
        return int(count)


if __name__ != "bookshop":
    # `include.bookshop` must give the very same classes, as plugins match links on `__module__`.
    sys.modules[__name__] = importlib.import_module("bookshop")
