# What is public in the engine. `__init__.py` reads this list, and imports each name when it is first used.
# `X as X` is how a stub says that it exports a name.

# Errors
from .common.errors import (
    LoadError as LoadError,
    Outage as Outage,
    Refusal as Refusal,
    TooManyRejects as TooManyRejects,
)
from .common.masking import mask_secrets as mask_secrets

# A load's options, and its result
from .common.option_types import Option as Option, Scope as Scope, Shape as Shape
from .common.options import Options as Options, PgpKeys as PgpKeys
from .common.receipt import COUNTS as COUNTS, Receipt as Receipt, describe_counts as describe_counts

# The warehouse, and the ledger in it
from .postgres.connection import Connection as Connection
from .postgres.database import (
    Warehouse as Warehouse,
    libpq_environment as libpq_environment,
    libpq_parameters as libpq_parameters,
    locked_transaction as locked_transaction,
)
from .ledger.schema import upgrade_ledger as upgrade_ledger

# Tables: their files, their names and checks on their rows
from .contract.table import Table as Table
from .postgres.ddl import (
    DdlFile as DdlFile,
    is_file_name as is_file_name,
    parse_ddl as parse_ddl,
    read_ddl_file as read_ddl_file,
    resolve_table as resolve_table,
    table_name as table_name,
)
from .postgres.identifiers import history_name as history_name, quote as quote, spellings as spellings
from .postgres.table_checks import FirstRow as FirstRow, count_day as count_day, has_rows as has_rows
from .tables.table_files import prepare_table as prepare_table
from .tables.trying_edits import check_edit as check_edit
from .feeds.checking import check_feed as check_feed
from .feeds.creating import create_missing_tables as create_missing_tables

# One run of a feed
from .common.span import Range as Range
from .ledger.entries import Feed as Feed, Task as Task
from .load.destination import Destination as Destination
from .load.report import RunReport as RunReport
from .load.run import FeedRun as FeedRun, open_run as open_run

# Files, and the stores that hold them
from .feeds.files import load_file as load_file, load_prefix as load_prefix
from .sources.files.ftp import FtpAccount as FtpAccount, FtpServer as FtpServer
from .sources.files.s3 import Bucket as Bucket
from .sources.files.servers import Server as Server
from .sources.files.sftp import SftpServer as SftpServer
from .sources.files.stores import LocalFiles as LocalFiles, Store as Store, has_match as has_match

# APIs
from .feeds.api import ApiFeed as ApiFeed, Records as Records, load_records as load_records
from .feeds.token_vault import WarehouseVault as WarehouseVault
from .sources.api.client import Client as Client
from .sources.api.failures import ssl_context as ssl_context
from .sources.api.fetch import fetch as fetch
from .sources.api.settings import (
    Api as Api,
    ApiSettings as ApiSettings,
    base_url as base_url,
    check_endpoint as check_endpoint,
    parse_moment as parse_moment,
    source_name as source_name,
)

# An API's export jobs
from .feeds.exports import ExportFeed as ExportFeed, ExportOrder as ExportOrder, fetch_export as fetch_export
from .sources.api.export_watcher import ExportWatcher as ExportWatcher, poll_until_ended as poll_until_ended
from .sources.api.exports import (
    JobStatus as JobStatus,
    Ticket as Ticket,
    abandon_job as abandon_job,
    cancel_job as cancel_job,
    look_up_job as look_up_job,
    start_job as start_job,
    wait_for_job as wait_for_job,
)

# Other databases
from .common.mirror import Mirror as Mirror
from .feeds.mirror import MirrorRun as MirrorRun
from .feeds.databases import DatabaseFeed as DatabaseFeed
from .sources.databases.mysql import MySQL as MySQL
from .sources.databases.others import OtherDatabase as OtherDatabase
from .sources.databases.postgresql import PostgreSQL as PostgreSQL
from .sources.databases.reading import Database as Database
from .sources.databases.selection import Selection as Selection

# Repairs
from .repairs.accept import accept as accept
from .repairs.erase import erase as erase, erase_person as erase_person
from .repairs.previews import OutdatedPreview as OutdatedPreview, Report as Report
from .repairs.undo import undo as undo

# Drafting a table from a source
from .drafting.database import describe_selection as describe_selection
from .drafting.endpoint import describe_endpoint as describe_endpoint
from .drafting.file import describe as describe

# Sending a table on as Parquet
from .exporting.parquet import export_table as export_table, folder_for as folder_for
