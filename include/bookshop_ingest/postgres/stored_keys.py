"""Finding a table's rows by the hashes of their keys, which only Python can work out."""

from __future__ import annotations

import pyarrow as pa

from bookshop_ingest.cells.batches import text_bytes
from bookshop_ingest.cells.csv_lines import CsvLines
from bookshop_ingest.common.hash_index import NOT_FOUND, HashIndex
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.hashes import row_hashes
from bookshop_ingest.contract.stored_values import as_checked
from bookshop_ingest.contract.table import Table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.copying import csv_blocks
from bookshop_ingest.postgres.database import drain
from bookshop_ingest.postgres.numbered_keys import temporary_table
from bookshop_ingest.postgres.stage import names_of


def keys_other_than(connection: Connection, table: Table, hashes: HashIndex) -> tuple[str, int]:
    """Make a temporary table of the stored keys that have none of these hashes.

    Returns its name, and the number of the keys that do have one.
    """
    key, found = [table.columns[name] for name in table.key], 0
    query = f"select {names_of(table.key, 't')} from {table.name} t"
    name = temporary_table(connection, f"{query} where false")
    with Spool[pa.Buffer]() as others:
        for block in csv_blocks(connection, query):
            stored = CsvLines.of(block, table.key)
            if len(stored.lines):
                values = {column.name: as_checked(column, stored[column.name].text) for column in key}
                is_other = hashes.positions_of(row_hashes(key, values)) == NOT_FOUND
                others.append(text_bytes(stored.lines.filter(is_other)))
                found += int((~is_other).sum())
        with connection.cursor().copy(f"copy {name} from stdin csv".encode()) as copy:
            for lines in others:
                copy.write(memoryview(lines))
                drain(connection)
    connection.queue(f"analyze {name}")
    return name, found
