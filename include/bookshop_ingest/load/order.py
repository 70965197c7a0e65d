"""Rows that load after newer ones must leave what loading them in order would.

Each load leaves a trace in the ledger: the hashes of its keys, and of its periods. A staged row that is in the trace
of a newer load is flagged, and the merge then lets it give way, even if that load changed nothing and its file is gone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bookshop_ingest.cells.batches import Mask
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.ranked_hashes import RankedHashes
from bookshop_ingest.contract.hashes import key_label, period_label
from bookshop_ingest.contract.table import EXTRA, EXTRA_FIELD, Table
from bookshop_ingest.ledger import loads, traces
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.merging import KEEPS_VERSION, Precedence

NEWEST = 2**31 - 1


@dataclass(frozen=True)
class Trace:
    """The hashed keys or periods of some loads with the same columns, each with the rank of the newest that had it.

    :param label: says which columns were hashed
    :param names: the columns that the loads had a say in, with any child tables
    :param is_partial: each of their rows may have had only some of those
    """

    label: str
    hashes: RankedHashes
    is_of_periods: bool = False
    names: frozenset[str] = frozenset()
    is_partial: bool = False


@dataclass(frozen=True)
class Order:
    """Where one load stands among the table's others. By default, it is the newest.

    :param traces: those of the newer loads, by the names of the stage's flags for them
    :param untraced: the newer loads whose keys are not known
    :param without_periods: those whose periods are not known
    :param full_reads: the newer reads of an API that have deleted what they lacked
    :param newer_lists: the newer snapshots among the traced loads, which had a say in the keys that they lack too
    :param ranks: for each of the other loads, by id, the rank of its delivery
    :param keeps_versions: in a reload, the keys whose versions may not fall
    """

    rank: int = -1
    traces: Mapping[str, Trace] = field(default_factory=dict)
    untraced: Sequence[PastLoad] = ()
    without_periods: Sequence[PastLoad] = ()
    full_reads: Sequence[PastLoad] = ()
    newer_lists: Sequence[PastLoad] = ()
    ranks: Mapping[int, int] = field(default_factory=dict)
    keeps_versions: Trace | None = None

    @property
    def flags(self) -> dict[str, Trace]:
        """The trace behind each of the stage's flags, by the flag's name."""
        return {**self.traces, KEEPS_VERSION: self.keeps_versions} if self.keeps_versions else dict(self.traces)

    @property
    def period_flags(self) -> list[str]:
        """The flags that say that a newer delivery has replaced a staged row's period."""
        return [flag for flag, trace in self.traces.items() if trace.is_of_periods]

    @property
    def key_flags(self) -> list[str]:
        """The flags that say that a newer delivery has had a staged row's key."""
        return [flag for flag, trace in self.traces.items() if not trace.is_of_periods]

    @property
    def has_newer(self) -> bool:
        return bool(self.traces or self.untraced or self.full_reads or self.newer_lists)

    def is_newer(self, load_id: int) -> bool:
        return self.ranks.get(load_id, -1) > self.rank

    def flags_for(self, hashes: Mapping[str, Hashes], rows: int) -> dict[str, Mask]:
        """The values of the stage's flags for one batch, given the hashes of its rows by their labels."""
        return {
            flag: trace.hashes.ranks_of(hashes[trace.label]) > self.rank
            if trace.label in hashes
            else np.zeros(rows, bool)
            for flag, trace in self.flags.items()
        }

    def has_rivals_for(self, own: frozenset[str], raised_flags: Collection[str]) -> bool:
        """Whether a newer load may have had one of this load's rows, in any of the columns that it has a say in."""
        return bool(self.rival_flags(own, raised_flags) or self.untraced_rivals(own))

    def rival_flags(self, own: frozenset[str], raised_flags: Collection[str]) -> list[str]:
        """Those of the raised flags that stand for a newer load with any of the same columns."""
        raised = ((flag, trace) for flag, trace in self.traces.items() if flag in raised_flags)
        return [flag for flag, trace in raised if trace.is_of_periods or own & trace.names]

    def has_newer_period(self, hashes: Hashes) -> Mask:
        """Which of these periods a newer delivery has replaced."""
        found = np.zeros(len(hashes), bool)
        for flag in self.period_flags:
            found |= self.traces[flag].hashes.ranks_of(hashes) > self.rank
        return found

    def precedence(self, own: frozenset[str], *, has_load_id: bool, child_tables: Collection[str]) -> Precedence:
        """Work out in which rows and columns this load gives way to the newer ones.

        :param own: what the load has a say in, beside the key
        """
        covering, unclear, partial = [], [], {}
        for flag in self.key_flags:
            trace = self.traces[flag]
            shared = own & trace.names
            if own <= trace.names and not trace.is_partial:
                covering.append(flag)
            elif shared and (trace.is_partial or any(_is_within_a_column(name, child_tables) for name in shared)):
                unclear.append(flag)
            else:
                partial[flag] = shared - {EXTRA}

        rivals = self.untraced_rivals(own)
        whole = [each.load_id for each in rivals if own <= each.names and not each.is_partial]
        is_told_by_load_id = has_load_id and len(whole) == len(rivals) and not any(each.unchanged for each in rivals)
        return Precedence(
            allow_older_version=bool(self.keeps_versions),
            overtaken=covering,
            partly_overtaken=partial,
            perhaps_overtaken=unclear,
            newer_loads=whole,
            newer_may_have_confirmed=bool(rivals) and not is_told_by_load_id,
            newer_may_have_deleted=any(each.deleted for each in rivals),
            deleted_between=[
                (each.bookmark.lowest if each.bookmark else None, each.started_at) for each in self.full_reads
            ],
        )

    def untraced_rivals(self, own: frozenset[str]) -> list[PastLoad]:
        return [each for each in self.untraced if own & each.names or each.deleted]


def _is_within_a_column(name: str, child_tables: Collection[str]) -> bool:
    """Whether a name is that of a child table or a field of `_extra`, which the merge cannot keep by itself."""
    return name in child_tables or name.startswith(EXTRA_FIELD)


class RankedLoads:
    """Some of a table's standing loads, with their traces in memory.

    :param ranks: for each load's id, the rank of its delivery
    :param period: the columns that `replace_by` names
    """

    def __init__(
        self, connection: Connection, table: Table, table_id: int, ranks: Mapping[int, int], period: Sequence[str] = ()
    ) -> None:
        self._ranks = ranks
        past = {each.load_id: each for each in loads.past(connection, table_id, among=ranks)} if ranks else {}
        of_keys, of_periods, traced = key_label(table), period_label(table, period), set()
        groups: dict[tuple[str, frozenset[str], bool], list[tuple[int, Hashes]]] = defaultdict(list)
        for load_id, label, hashes in traces.read(connection, table_id, past):
            if label in (of_keys, of_periods):
                groups[label, past[load_id].names, past[load_id].is_partial].append((ranks[load_id], hashes))
                traced.add((load_id, label))
        self._traces = [
            Trace(label, RankedHashes(ranked), label == of_periods, names, is_partial)
            for (label, names, is_partial), ranked in groups.items()
        ]
        with_rows = [each for each in past.values() if each.read > each.rejected]
        self._untraced = [each for each in with_rows if (each.load_id, of_keys) not in traced]
        self._without_periods = [each for each in with_rows if (each.load_id, of_periods) not in traced]
        self._lists = [
            each
            for each in past.values()
            if each.mode == ModeName.SNAPSHOT and each.delivery_id
            if each not in self._untraced
        ]
        self._full_reads = [each for each in past.values() if each.mode == ModeName.SNAPSHOT and not each.delivery_id]

    def above(self, rank: int) -> Order:
        """The order of a load that has this rank."""
        newer = [trace for trace in self._traces if trace.hashes.highest_rank > rank]
        return Order(
            rank=rank,
            traces={f"_bookshop_newer_{number}": trace for number, trace in enumerate(newer)},
            untraced=[each for each in self._untraced if self._ranks[each.load_id] > rank],
            without_periods=[each for each in self._without_periods if self._ranks[each.load_id] > rank],
            full_reads=[each for each in self._full_reads if self._ranks[each.load_id] > rank],
            newer_lists=[each for each in self._lists if self._ranks[each.load_id] > rank],
            ranks=self._ranks,
        )


def older_than(
    connection: Connection, table: Table, table_id: int, load_ids: Iterable[int], period: Sequence[str] = ()
) -> Order:
    """The order of a load that is older than all of these."""
    return RankedLoads(connection, table, table_id, dict.fromkeys(load_ids, NEWEST), period).above(-1)


def keys_of(connection: Connection, table: Table, table_id: int, load_ids: Collection[int]) -> Trace | None:
    """A trace of all the keys that these loads had, or None if those are not known."""
    label = key_label(table)
    found = [(load_id, hashes) for load_id, own, hashes in traces.read(connection, table_id, load_ids) if own == label]
    untraced = set(load_ids) - {load_id for load_id, _ in found}
    if not label or any(each.has_written for each in loads.past(connection, table_id, among=untraced)):
        return None
    return Trace(label, RankedHashes([(NEWEST, hashes) for _, hashes in found]))
