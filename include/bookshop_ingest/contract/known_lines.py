"""The lines that a table is known to hold, and the rows of a batch that turn out to be among them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Mask, Rows
from bookshop_ingest.common.hash_index import Hashes, HashIndex
from bookshop_ingest.contract.table import Column
from bookshop_ingest.contract.values.columns import Lessons


@dataclass(frozen=True)
class KnownLines:
    """The lines of a table's last list.

    :param key_hashes: for each line in the index, the hash of its key
    :param lessons: all that checking them has taught. Once a load has learnt as much, they can teach it nothing.
    """

    index: HashIndex
    key_hashes: Hashes
    lessons: Lessons

    @classmethod
    def none(cls) -> KnownLines:
        nothing = np.empty(0, np.int64)
        return cls(HashIndex(nothing), nothing, Lessons())


class ColumnReader(Protocol):
    """Reads one column of rows that are known to be good, as `RowChecker` does."""

    def filled(self, column: Column, batch: Batch, name: str | None) -> Mask: ...

    def values(self, column: Column, batch: Batch, name: str | None) -> pa.Array: ...


@dataclass(frozen=True)
class KnownRows:
    """The rows of one batch that the table holds already. Their cells are read only as far as they are asked for.

    :param indices: where they stand in the batch
    :param assigned: the batch's name for each column that it supplies
    """

    batch: Batch
    indices: Rows
    line_hashes: Hashes
    key_hashes: Hashes
    assigned: Mapping[str, str]
    reader: ColumnReader

    @cached_property
    def rows(self) -> Rows:
        return self.batch.rows[self.indices]

    def rows_with_a_value(self, column: Column) -> Rows:
        """The numbers of the rows in which this column is not null."""
        filled = self.reader.filled(column, self.batch, self.assigned.get(column.name))
        return self.rows if filled.all() else self.rows[filled[self.indices]]

    def values(self, column: Column, rows: Rows) -> pa.Array:
        """This column's checked values in the rows that have these numbers."""
        name = self.assigned.get(column.name)
        alone = replace(self.batch, columns={name: self.batch.columns[name]} if name else {})
        return self.reader.values(column, alone.take(alone.rows.searchsorted(rows)), name)
