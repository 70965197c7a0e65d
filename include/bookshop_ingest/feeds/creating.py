"""Making a feed's tables before its first load, for a reader that may come sooner."""

from __future__ import annotations

from bookshop_ingest.load.destination import Destination
from bookshop_ingest.postgres.database import locked_transaction, translated_errors
from bookshop_ingest.tables import table_check
from bookshop_ingest.tables.row_history import RowHistory
from bookshop_ingest.tables.table_files import prepare_table


def create_missing_tables(destination: Destination) -> None:
    """Create a feed's tables and their history. Any change to an existing table is left to the feed's next run."""
    with destination.warehouse.connect() as connection:
        table, *_ = [prepare_table(connection, each, may_alter=False)[0] for each in destination.targets]
        if not destination.options.history:
            return
        with translated_errors(table.name), locked_transaction(connection, table.name):
            table_id = table_check.restore_check_of(connection, table).table_id
            if not RowHistory.of(connection, table_id):
                RowHistory.planned(connection, table, table_id).prepare(connection, table, destination.options)
