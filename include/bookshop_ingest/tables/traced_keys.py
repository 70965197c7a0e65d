"""Looking a table's stored keys or periods up in the traces of its loads."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.ranked_hashes import NO_RANK, RankedHashes
from bookshop_ingest.contract.hashes import key_label, period_label, row_hashes
from bookshop_ingest.contract.stored_values import as_checked_rows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import traces
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.numbered_keys import NumberedKeys


@dataclass(frozen=True)
class Traced:
    """One table's traces of its keys, or of the periods in some of its columns.

    :param label: None if those columns cannot be hashed, so that no load has such a trace
    """

    connection: Connection
    table: Table
    table_id: int
    columns: Sequence[str]
    label: str | None

    @classmethod
    def keys(cls, connection: Connection, table: Table, table_id: int) -> Traced:
        return cls(connection, table, table_id, table.key, key_label(table))

    @classmethod
    def periods(cls, connection: Connection, table: Table, table_id: int, period: Sequence[str]) -> Traced:
        return cls(connection, table, table_id, period, period_label(table, period))

    def by_load(self, load_ids: Collection[int]) -> dict[int, Hashes]:
        """The hashes of each of these loads that still has its trace."""
        chunks: dict[int, list[Hashes]] = {}
        for load_id, label, hashes in traces.read(self.connection, self.table_id, load_ids):
            if label == self.label:
                chunks.setdefault(load_id, []).append(hashes)
        return {load_id: np.concatenate(some) for load_id, some in chunks.items()}

    def of_all(self, load_ids: Collection[int]) -> Hashes:
        return np.concatenate([np.empty(0, np.int64), *self.by_load(load_ids).values()])

    def hashes_of(self, texts: Sequence[Sequence[str | None]]) -> Hashes:
        """The hashes of stored keys or periods, which are given as PostgreSQL writes them."""
        if not (texts and self.label):
            return np.zeros(len(texts), np.int64)
        columns = [self.table.columns[name] for name in self.columns]
        return row_hashes(columns, as_checked_rows(columns, texts))

    def first_to_have(self, rows: str, by_load: Mapping[int, Hashes]) -> str:
        """Make a table of those of a query's keys or periods that any of these loads had, with the first such load.

        :param by_load: as that method gives them. "First" goes by the order of this mapping.
        """
        last_first = list(by_load)[::-1]
        known = RankedHashes([(rank, by_load[load_id]) for rank, load_id in enumerate(last_first)])
        keys = NumberedKeys(self.connection, rows, self.columns, is_needed=bool(by_load))
        for numbers, texts in keys.batches():
            ranks = known.ranks_of(self.hashes_of(texts))
            was_had = ranks != NO_RANK
            keys.mark(np.array(numbers)[was_had].tolist(), np.array(last_first)[ranks[was_had]].tolist())
        return keys.marked()

    def add(self, load_id: int, hashes: Hashes) -> None:
        """Add to a load's trace what it has had a say in without having a row of it."""
        if self.label and len(hashes):
            traces.save(self.connection, self.table_id, load_id, self.label, [hashes])
