"""What the loads after an undone one have had of its rows, by their traces.

A load that finds a row unchanged leaves no mark on it. Only its trace shows that it has confirmed the row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import traces
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.numbered_keys import has_rows
from bookshop_ingest.postgres.reverting import HadSince, ReplacedSince
from bookshop_ingest.tables.traced_keys import Traced

OR_CORRECT = "or send a corrected file"


def undo_first(load_id: int) -> str:
    """The remedy for an undo that a later load stands in the way of."""
    return f"undo {load_id} first (`accept {load_id}` lets an undone file load again), {OR_CORRECT}"


class LaterLoads:
    """The standing loads that came after one load.

    :param standing: all of the table's standing loads, the oldest first
    """

    def __init__(
        self, connection: Connection, table: Table, table_id: int, load: PastLoad, standing: Sequence[PastLoad]
    ) -> None:
        self._connection, self._table, self._table_id, self._load = connection, table, table_id, load
        self._later = [
            each
            for each in standing
            if each.load_id > load.load_id and each.outcome == "success"
            if not _is_an_idle_reload(each, standing)
        ]
        self._own_names = load.names - set(table.key)
        # These have had a say in all that the load had, so a row that one of them has had is that one's row.
        self.of_all_columns = [each for each in self._later if self._own_names <= each.names and not each.is_partial]
        self.snapshots = [each for each in self._later if each.mode == ModeName.SNAPSHOT]
        self.whole_lists = [
            each for each in self.snapshots if each.delivery_id and not each.rejected and each in self.of_all_columns
        ]

    @property
    def have_taken_its_place(self) -> bool:
        """Whether a whole list or a correction has come, so that the table is already as without the load."""
        is_corrected = any(self._load.delivery_id in (each.replaces or ()) for each in self._later)
        return bool(self.whole_lists) or is_corrected

    def refuse_if_one_gave_way(self) -> None:
        """Refuse if a later load may have lost rows to this one, as the table would then lack those too."""
        rivals = [each for each in self._later if each.gave_way]
        own = self._traces_of(self._load) if rivals else {}
        for rival in reversed(rivals):
            theirs = self._traces_of(rival)
            labels = own.keys() & theirs.keys()
            # A snapshot has a say in the keys that it lacks too, and a trace that is gone rules nothing out.
            cannot_tell = self._load.mode == ModeName.SNAPSHOT or not labels
            if cannot_tell or any(np.isin(theirs[label], own[label]).any() for label in labels):
                raise Refusal(
                    f"Rows of the later load {rival.load_id}, of {rival.source}, may have given way to those of load "
                    f"{self._load.load_id}, and an undo cannot bring them in; {undo_first(rival.load_id)}"
                )

    def had_of(self, keys: str) -> HadSince:
        """Sort the keys that this query gives by the later loads that have had them."""
        others = [each for each in self._later if each not in self.of_all_columns]
        return HadSince(
            in_all_columns=self.first_to_have(keys, self.of_all_columns),
            in_some_columns=self.first_to_have(keys, [each for each in others if self._own_names & each.names]),
            in_other_columns=self.first_to_have(keys, [each for each in others if not self._own_names & each.names]),
            loads_of_all_columns=[each.load_id for each in self.of_all_columns],
        )

    def replaced_of(self, rows: str) -> ReplacedSince:
        """Find the periods of these rows that later loads have replaced."""
        by_period: dict[tuple[str, ...], list[PastLoad]] = defaultdict(list)
        for each in self._later:
            if each.replace_by and self._table.columns.keys() >= set(each.replace_by):
                by_period[tuple(each.replace_by)].append(each)
        periods = {
            columns: self._look_up(
                rows,
                Traced.periods(self._connection, self._table, self._table_id, columns),
                chosen,
                [each for each in chosen if each.read],
            )
            for columns, chosen in by_period.items()
        }
        return ReplacedSince(periods, is_whole_table=bool(self.snapshots))

    def first_to_have(self, keys: str, among: Sequence[PastLoad]) -> str:
        """Make a table of those keys of a query that any of these loads has had, each with the first that did."""
        confirming = [each for each in among if each.unchanged and each not in self.whole_lists]
        return self._look_up(keys, Traced.keys(self._connection, self._table, self._table_id), among, confirming)

    def _look_up(self, rows: str, traced: Traced, among: Sequence[PastLoad], needed: Sequence[PastLoad]) -> str:
        """Look some rows up in the traces of some loads.

        :param needed: the loads whose part cannot be told without their traces
        """
        by_load = traced.by_load([each.load_id for each in among])
        untraced = next((each for each in reversed(needed) if each.load_id not in by_load), None)
        if untraced and has_rows(self._connection, rows):
            raise Refusal(
                f"The later load {untraced.load_id}, of {untraced.source}, may have confirmed rows of load "
                f"{self._load.load_id}, and the ledger has no trace to tell which; {undo_first(untraced.load_id)}"
            )
        return traced.first_to_have(rows, dict(sorted(by_load.items())))

    def _traces_of(self, load: PastLoad) -> dict[str, Hashes]:
        by_label = defaultdict(list)
        for _, label, hashes in traces.read(self._connection, self._table_id, [load.load_id]):
            by_label[label].append(hashes)
        return {label: np.concatenate(chunks) for label, chunks in by_label.items()}


def _is_an_idle_reload(load: PastLoad, standing: Sequence[PastLoad]) -> bool:
    """Whether a file has loaded again and given way in all its rows, so that its earlier load still speaks for it."""
    if load.has_written or load.unchanged or not (load.gave_way and load.delivery_id) or load.retry_of:
        return False
    return any(each.delivery_id == load.delivery_id and each.load_id < load.load_id for each in standing)
