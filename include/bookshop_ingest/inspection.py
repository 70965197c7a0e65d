"""What the page and the commands `status` and `rejects` need, to read the ledger and the tables. It is public."""

# How each feed stands, and what a load rejected
from bookshop_ingest.ledger.status import MOST_COUNTED as MOST_COUNTED, FeedStatus as FeedStatus, of_feeds as of_feeds
from bookshop_ingest.ledger.reject_report import rejects_csv as rejects_csv

# Which feeds have lost their tasks
from bookshop_ingest.ledger.retirement import last_tasks as last_tasks, note_gone_tasks as note_gone_tasks

# The ledger's version
from bookshop_ingest.ledger.schema import (
    migrations as migrations,
    stored_version as stored_version,
    upgrade_if_present as upgrade_if_present,
)

# What marks a mirror's feeds and loads
from bookshop_ingest.common.mirror import MIRROR as MIRROR

# A user's table and its history
from bookshop_ingest.contract.table import LOAD_ID as LOAD_ID
from bookshop_ingest.contract.stored_values import as_checked as as_checked
from bookshop_ingest.postgres.catalogue import read_table as read_table
from bookshop_ingest.postgres.states import VALID_FROM as VALID_FROM, VALID_TO as VALID_TO

# For the page's own queries
from bookshop_ingest.ledger.problems import IS_OPEN as IS_OPEN, SUBJECT as SUBJECT
from bookshop_ingest.postgres.database import translated_errors as translated_errors
from bookshop_ingest.postgres.identifiers import quote as quote

# Limits that the page states or keeps to
from bookshop_ingest.common.limits import MIB as MIB, ROWS_PER_PART as ROWS_PER_PART
from bookshop_ingest.ledger.expiry import KEPT_DAYS as KEPT_DAYS, UNDO_DAYS as UNDO_DAYS
from bookshop_ingest.ledger.loads import CHART_DAYS as CHART_DAYS
