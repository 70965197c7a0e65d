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
from bookshop_ingest.common.hash_set import Hashes
from bookshop_ingest.contract.hashes import subject_of
from bookshop_ingest.contract.table import EXTRA, Table
from bookshop_ingest.ledger import loads, traces
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.merging import Precedence

NEWEST = 2**31 - 1
_OF_PERIODS = "period: "
# The stage's flag for the rows that had given way to a load which has since been undone.
HAD_GIVEN_WAY = "_bookshop_had_given_way"
# Beside its columns, a load records each field of `_extra` that it had under a name that starts like this.
EXTRA_FIELD = f"{EXTRA}."


def key_subject(table: Table) -> str | None:
    """The label under which the ledger keeps hashes of this table's keys, or None if they cannot be hashed."""
    subject = subject_of([table.columns[name] for name in table.key])
    return subject and f"key: {subject}"


def period_subject(table: Table, period: Sequence[str]) -> str | None:
    """The label under which the ledger keeps hashes of these periods, or None if they cannot be hashed."""
    subject = subject_of([table.columns[name] for name in period])
    return subject and f"{_OF_PERIODS}{subject}"


class Trace:
    """The hashed keys or periods of some loads with the same columns, each with the rank of the newest that had it.

    :param names: those columns, with any child tables
    :param is_partial: each of their rows may have had only some of them
    """

    def __init__(self, subject: str, names: frozenset[str] = frozenset(), *, is_partial: bool = False) -> None:
        self.subject, self.names, self.is_partial = subject, names, is_partial
        self.newest_rank = -1
        self._hashes, self._ranks = np.empty(0, np.int64), np.empty(0, np.int32)

    @property
    def is_of_periods(self) -> bool:
        return self.subject.startswith(_OF_PERIODS)

    def add(self, ranked: Sequence[tuple[int, Hashes]]) -> None:
        if not ranked:
            return
        hashes = np.concatenate([some for _, some in ranked])
        ranks = np.concatenate([np.full(len(some), rank, np.int32) for rank, some in ranked])
        # Of equal hashes the one with the highest rank comes last, which is where a search finds it.
        order = np.lexsort((ranks, hashes))
        places = self._hashes.searchsorted(hashes[order], "right")
        self._hashes, self._ranks = (
            np.insert(self._hashes, places, hashes[order]),
            np.insert(self._ranks, places, ranks[order]),
        )
        self.newest_rank = max(self.newest_rank, *(rank for rank, _ in ranked))

    def has_above(self, rank: int, hashes: Hashes) -> Mask:
        """Which of these hashes a load with a higher rank has had."""
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        places = self._hashes.searchsorted(hashes, "right") - 1
        return np.asarray((self._hashes[places] == hashes) & (self._ranks[places] > rank))


@dataclass(frozen=True)
class Order:
    """Where one load stands among the table's others. By default, it is the newest.

    :param traces: by the names of the stage's flags for them
    :param untraced: the newer loads whose keys are not known
    :param without_periods: those whose periods are not known
    :param full_reads: the newer reads of an API that have deleted what they lacked
    :param ranks: for each of the other loads, by id, the rank of its delivery
    :param keeps_versions: in a reload, the keys whose versions may not fall
    :param undone: in a load that mends after an undo, what only the newer loads that are now undone had
    """

    rank: int = -1
    traces: Mapping[str, Trace] = field(default_factory=dict)
    untraced: Sequence[PastLoad] = ()
    without_periods: Sequence[PastLoad] = ()
    full_reads: Sequence[PastLoad] = ()
    ranks: Mapping[int, int] = field(default_factory=dict)
    keeps_versions: Trace | None = None
    undone: Trace | None = None

    @property
    def flags(self) -> dict[str, Trace]:
        """The trace behind each of the stage's flags, by the flag's name."""
        others = {"_bookshop_keeps_version": self.keeps_versions, HAD_GIVEN_WAY: self.undone}
        return {**self.traces, **{flag: trace for flag, trace in others.items() if trace}}

    @property
    def has_newer(self) -> bool:
        return bool(self.traces or self.untraced or self.full_reads)

    def is_newer(self, load_id: int) -> bool:
        return self.ranks.get(load_id, -1) > self.rank

    def in_newer_period(self) -> str:
        """SQL for whether a newer delivery has replaced the staged row's period."""
        return _any_of(flag for flag, trace in self.traces.items() if trace.is_of_periods)

    def has_newer_key(self) -> str:
        """SQL for whether a newer delivery has had the staged row's key."""
        return _any_of(flag for flag, trace in self.traces.items() if not trace.is_of_periods)

    def precedence(self, own: frozenset[str], *, has_load_id: bool, child_tables: Collection[str]) -> Precedence:
        """Work out in which rows and columns this load gives way to the newer ones.

        :param own: what the load has a say in, beside the key
        """
        covering, unclear, partial = [], [], {}
        for flag, trace in self.traces.items():
            shared = own & trace.names
            if trace.is_of_periods:
                continue
            if own <= trace.names and not trace.is_partial:
                covering.append(flag)
            elif shared and (trace.is_partial or any(_is_within_a_column(name, child_tables) for name in shared)):
                unclear.append(flag)
            else:
                partial[f"s.{flag}"] = shared - {EXTRA}

        rivals = [each for each in self.untraced if each.columns is None or own & each.names or each.deleted]
        whole = [each.load_id for each in rivals if each.columns is None or (own <= each.names and not each.is_partial)]
        is_told_by_load_id = has_load_id and len(whole) == len(rivals) and not any(each.unchanged for each in rivals)
        return Precedence(
            may_fall="(not s._bookshop_keeps_version)" if self.keeps_versions else "false",
            overtaken=_any_of(covering),
            partly_overtaken=partial,
            perhaps_overtaken=_any_of(unclear),
            newer_loads=whole,
            newer_may_have_confirmed=bool(rivals) and not is_told_by_load_id,
            newer_may_have_deleted=any(each.deleted for each in rivals),
            deleted_between=[
                (each.bookmark.lowest if each.bookmark else None, each.started_at) for each in self.full_reads
            ],
        )


def _is_within_a_column(name: str, child_tables: Collection[str]) -> bool:
    """Whether a name is that of a child table or a field of `_extra`, which the merge cannot keep by itself."""
    return name in child_tables or name.startswith(EXTRA_FIELD)


def _any_of(flags: Iterable[str]) -> str:
    return f"({' or '.join(f's.{flag}' for flag in flags) or 'false'})"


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
        subjects, traced = (key_subject(table), period_subject(table, period)), set()
        groups: dict[tuple[str, frozenset[str], bool], list[tuple[int, Hashes]]] = defaultdict(list)
        for load_id, subject, hashes in traces.read(connection, table_id, ranks) if ranks else ():
            if subject in subjects:
                groups[subject, past[load_id].names, past[load_id].is_partial].append((ranks[load_id], hashes))
                traced.add((load_id, subject))
        self.traces = [Trace(subject, names, is_partial=is_partial) for subject, names, is_partial in groups]
        for trace, ranked in zip(self.traces, groups.values(), strict=True):
            trace.add(ranked)
        with_rows = [each for each in past.values() if each.read > each.rejected]
        self._untraced, self._without_periods = (
            [each for each in with_rows if (each.load_id, subject) not in traced] for subject in subjects
        )
        self._full_reads = [each for each in past.values() if each.mode == ModeName.SNAPSHOT and not each.delivery_id]

    def above(self, rank: int) -> Order:
        """The order of a load that has this rank."""
        newer = [trace for trace in self.traces if trace.newest_rank > rank]
        return Order(
            rank=rank,
            traces={f"_bookshop_newer_{number}": trace for number, trace in enumerate(newer)},
            untraced=[each for each in self._untraced if self._ranks[each.load_id] > rank],
            without_periods=[each for each in self._without_periods if self._ranks[each.load_id] > rank],
            full_reads=[each for each in self._full_reads if self._ranks[each.load_id] > rank],
            ranks=self._ranks,
        )


def older_than(
    connection: Connection, table: Table, table_id: int, load_ids: Iterable[int], period: Sequence[str] = ()
) -> Order:
    """The order of a load that is older than all of these."""
    return RankedLoads(connection, table, table_id, dict.fromkeys(load_ids, NEWEST), period).above(-1)


def only_in(
    connection: Connection, table_id: int, subject: str, load_ids: Collection[int], others: Collection[int]
) -> Trace:
    """A trace of the keys or periods that some loads had and the others had not."""

    def hashes_of(chosen: Collection[int]) -> Hashes:
        found = (hashes for _, own, hashes in traces.read(connection, table_id, chosen) if own == subject)
        return np.concatenate([np.empty(0, np.int64), *found])

    trace = Trace(subject)
    trace.add([(NEWEST, np.setdiff1d(hashes_of(load_ids), hashes_of(others)))])
    return trace


def keys_of(connection: Connection, table: Table, table_id: int, load_ids: Collection[int]) -> Trace | None:
    """A trace of all the keys that these loads had, or None if those are not known."""
    subject = key_subject(table)
    found = [
        (load_id, hashes) for load_id, own, hashes in traces.read(connection, table_id, load_ids) if own == subject
    ]
    untraced = set(load_ids) - {load_id for load_id, _ in found}
    if not subject or any(each.has_written for each in loads.past(connection, table_id, among=untraced)):
        return None
    trace = Trace(subject)
    trace.add([(NEWEST, hashes) for _, hashes in found])
    return trace
