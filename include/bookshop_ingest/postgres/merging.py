"""Merging staged rows into a table with a key: finding those that differ, deciding who wins, and writing them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from psycopg import sql

from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Column
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.numbered_keys import temporary_table
from bookshop_ingest.postgres.scans import Checksum, checksum_of
from bookshop_ingest.postgres.stage import ROW, Stage, any_flag, as_json, assignments, differs, empty_table, id_array
from bookshop_ingest.postgres.writing import KeepForUndo, WriteResult, summary_of

# The stage's flag for the rows whose stored version may not fall, even in a reload.
KEEPS_VERSION = "_bookshop_keeps_version"
_CHANGE = "_bookshop_change"


class Fate(StrEnum):
    """What becomes of a staged row that differs from the table."""

    NEW = "new"
    CHANGED = "changed"
    GONE = "gone"
    STALE = "stale"
    IN_DOUBT = "in doubt"


@dataclass(frozen=True, kw_only=True)
class Precedence:
    """What decides between a staged row and a different one in the table. By default, the higher or equal version wins.

    :param by_version: False if versions do not count
    :param allow_older_version: a row may lower the stored version, unless it has the flag `KEEPS_VERSION`
    :param unversioned: the columns about which the stored version says nothing, as what set it does not have them
    :param overtaken: the stage's flags for the rows that a newer delivery has had in all their columns
    :param partly_overtaken: for each flag, the only columns in which a newer delivery has had the row
    :param perhaps_overtaken: the flags for the rows that a newer delivery has had parts of, where nothing tells which
    :param newer_loads: loads whose keys are not known, and whose stored rows win
    :param newer_may_have_confirmed: those may also have had stored rows that do not name them
    :param newer_may_have_deleted: those may have deleted rows that the table lacks
    :param deleted_between: the ranges of versions in which a row that the table lacks is known to have been deleted
    :param adds_no_rows: it may neither insert rows nor delete any
    """

    by_version: bool = True
    allow_older_version: bool = False
    unversioned: Collection[str] = ()
    overtaken: Sequence[str] = ()
    partly_overtaken: Mapping[str, Collection[str]] = field(default_factory=dict)
    perhaps_overtaken: Sequence[str] = ()
    newer_loads: Sequence[int] = ()
    newer_may_have_confirmed: bool = False
    newer_may_have_deleted: bool = False
    deleted_between: Sequence[tuple[datetime | int | None, datetime | int | None]] = ()
    adds_no_rows: bool = False


class MergeStatements:
    """The statements of one merge. None is sent until a result is needed."""

    def __init__(
        self, stage: Stage, children: Sequence[Children], precedence: Precedence, keep: KeepForUndo | None
    ) -> None:
        self._stage, self._children, self._precedence, self._keep = stage, children, precedence, keep
        self._version = quote(stage.version) if stage.version and precedence.by_version else None
        is_stored = f"exists (select from {stage.table.name} t where {stage.same_key})"
        stored_parents = f"(select * from {stage.sized(stage.name)} s where {is_stored})"
        self._differing = [child.differing(stored_parents) for child in children]
        more = f"{_CHANGE} text, _bookshop_before json, _bookshop_writer text"
        self._changes = empty_table(stage.connection, "changes", f"like {stage.name}, {more}")
        with stage.connection.by_index() if stage.is_small_part else nullcontext():
            self._found = stage.run(f"""
                with found as (insert into {self._changes} {self._changed_rows()} returning {_CHANGE})
                select {_CHANGE}, count(*) from found group by 1
            """)

    @property
    def fates(self) -> Counter[str]:
        """How many staged rows differ from the table, by what becomes of them."""
        return Counter(dict(self._found.rows))

    @property
    def written_rows(self) -> str:
        """A query for the staged rows that change the table."""
        return f"select * from {self._changes} where {_CHANGE} in ('new', 'changed', 'gone')"

    def write(self) -> tuple[WriteResult, WriteResult, WriteResult | None]:
        """Queue the writes, and return the statements that insert, update and delete."""
        stage, keep = self._stage, self._keep
        deleted = self._delete_gone() if stage.has_deletions else None
        kept = ", _bookshop_before, _bookshop_writer" if keep else ""
        rows_to_keep = "select _bookshop_before, _bookshop_writer from updated"
        # They are one statement, so that an updated row may refer to an inserted one.
        statement = stage.run(f"""
            with updated as ({self._updating()} returning t.ctid as place{kept}),
            inserted as ({stage.inserting(f"{self._changes} s where {_CHANGE} = 'new'")} returning t.ctid as place)
            {f", kept as ({keep(rows_to_keep, are_deleted=False)})" if keep else ""}
            select * from ({summary_of("updated")}) as first, ({summary_of("inserted")}) as second
        """)
        for child, differing in zip(self._children, self._differing, strict=True):
            if keep and self.fates[Fate.CHANGED]:
                child.keep_all_of(self._rows("changed"), keep)
            parents = f"{self._rows('changed')} and {ROW} in (table {differing})"
            own_rows, of_new_parents = (
                f"s.{ROW} in (select {ROW} from ({rows}) as parents)" for rows in (parents, self._rows("new"))
            )
            if self.fates[Fate.CHANGED]:
                child.replace(parents, own_rows)
            child.insert(of_new_parents)
        return WriteResult(statement, 3), WriteResult(statement, 0), deleted

    def has_lost_versions(self) -> bool:
        """Whether a row that was just written has a higher version than it was given, as a trigger may set."""
        stage, precedence = self._stage, self._precedence
        if not (self._version and stage.table.has_triggers) or precedence.unversioned or precedence.partly_overtaken:
            return False
        return bool(
            stage.run(f"""
                select from {self._changes} s join {stage.table.name} t on {stage.same_key}
                where {_CHANGE} in ('new', 'changed') and t.{self._version} is distinct from s.{self._version} limit 1
            """).count
        )

    def overwritten(self) -> Checksum:
        """The checksum of the rows that were updated, as they were before."""
        query = f"select {checksum_of('_bookshop_writer::xid')} from {self._changes} where {_CHANGE} = 'changed'"
        return Checksum.of(*self._stage.run(query).rows[0])

    def count_changes_before(self, version: datetime | int) -> int:
        older = f"{self._version} < {sql.quote(version)}"
        return int(
            self._stage.run(f"select count(*) from {self._changes} where {_CHANGE} <> 'stale' and {older}").rows[0][0]
        )

    def _rows(self, change: str) -> str:
        return f"select * from {self._stage.sized(self._changes)} s where {_CHANGE} = '{change}'"

    def _changed_rows(self) -> str:
        """A query for the staged rows that differ from the table, each with what becomes of it."""
        stage = self._stage
        is_new = f"t.{quote(stage.key[0])} is null"
        differences = [
            differs(column, self._updated(column), f"t.{quote(column.name)}") for column in stage.value_columns
        ]
        differences += [
            is_new,
            f"not {stage.is_live}",
            *(f"d{n}.{ROW} is not null" for n in range(len(self._differing))),
        ]
        joins = [f"left join {name} d{n} on d{n}.{ROW} = s.{ROW}" for n, name in enumerate(self._differing)]
        before = as_json(stage.table, "t") if self._keep else "null"
        wanted = " or ".join(differences)
        if stage.has_deletions:
            wanted = f"case when {stage.is_gone} then not {is_new} and {stage.is_live} else {wanted} end"
        verdicts = " ".join(f"when {when} then '{then}'" for when, then in self._rules(is_new))
        return f"""
            select s.*, case {verdicts} end, {before}, t.xmin::text
            from {stage.sized(stage.name)} s left join {stage.table.name} t on {stage.same_key} {" ".join(joins)}
            where {wanted}
        """

    def _rules(self, is_new: str) -> list[tuple[str, Fate]]:
        """Pairs of a condition and the fate of a row that meets it. The first pair that fits a row decides."""
        stage, precedence, version = self._stage, self._precedence, self._version
        in_newer = any_flag([*precedence.overtaken, *precedence.perhaps_overtaken, *precedence.partly_overtaken])
        is_absent = f"({is_new} or not {stage.is_live})"
        rules = []
        if precedence.adds_no_rows:
            rules.append((f"{is_absent} or {stage.is_gone}", Fate.STALE))
        for lowest, latest in precedence.deleted_between:
            was_deleted = [is_absent]
            if version and lowest:
                was_deleted.append(f"s.{version} >= {sql.quote(lowest)}")
            if version and latest is not None:
                was_deleted.append(f"s.{version} <= {sql.quote(latest)}")
            rules.append((" and ".join(was_deleted), Fate.STALE))
        # The table lacks the row though a newer delivery had it, so that delivery or a person has deleted it.
        rules.append((f"{is_new} and {in_newer}", Fate.STALE))
        rules.append((is_new, Fate.IN_DOUBT if precedence.newer_may_have_deleted else Fate.NEW))
        if version:
            rules.append((f"s.{version} > t.{version} and {stage.is_gone}", Fate.GONE))
            rules.append((f"s.{version} > t.{version}", Fate.CHANGED))
        rules.append(
            (f"{any_flag(precedence.overtaken)} or ({in_newer} and ({is_absent} or {stage.is_gone}))", Fate.STALE)
        )
        if version:
            # A row with an older version is still written in the columns that the stored version is not about.
            with_the_version = [flag for flag, names in precedence.partly_overtaken.items() if stage.version in names]
            has_own_columns = "true" if precedence.unversioned else any_flag(with_the_version)
            rules.append((f"{self._loses_by_version} and ({stage.is_gone} or not {has_own_columns})", Fate.STALE))
        if precedence.newer_loads and stage.stamp:
            rules.append((f"t.{LOAD_ID} = any({id_array(precedence.newer_loads)})", Fate.STALE))
        rules.append(
            (f"{precedence.newer_may_have_confirmed} or {any_flag(precedence.perhaps_overtaken)}", Fate.IN_DOUBT)
        )
        return [*rules, (stage.is_gone, Fate.GONE), ("true", Fate.CHANGED)]

    @property
    def _loses_by_version(self) -> str:
        """SQL for whether the staged row has a lower version than the stored one, and may not lower that."""
        is_older = f"s.{self._version} < t.{self._version}"
        return f"{is_older} and s.{KEEPS_VERSION}" if self._precedence.allow_older_version else is_older

    def _updated(self, column: Column) -> str:
        """The value that a column gets if its row is written."""
        precedence, version = self._precedence, self._version
        is_newer = f"(s.{version} > t.{version}) is true" if version else "false"
        keeps_its_value = [
            f"(s.{flag} and not {any_flag(precedence.overtaken)} and not {is_newer})"
            for flag, names in precedence.partly_overtaken.items()
            if column.name in names
        ]
        if version and precedence.unversioned and column.name not in precedence.unversioned:
            keeps_its_value.append(self._loses_by_version)
        merged = self._stage.merged(column)
        if not keeps_its_value:
            return merged
        return f"(case when {' or '.join(keeps_its_value)} then t.{quote(column.name)} else {merged} end)"

    def _updating(self) -> str:
        stage = self._stage
        values = {quote(column.name): self._updated(column) for column in stage.value_columns} | stage.stamp
        values |= {DELETED_AT: "null"} if stage.table.marks_deletions else {}
        # A row that has nothing but its key can still differ in its children.
        values = values or {quote(stage.key[0]): f"t.{quote(stage.key[0])}"}
        return f"""
            update {stage.table.name} t set {assignments(values)} from {stage.sized(self._changes)} s
            where {stage.same_key} and {_CHANGE} = 'changed'
        """

    def _delete_gone(self) -> WriteResult:
        stage = self._stage
        # A marked row takes the deletion's version, so that an older record cannot bring it back.
        version = quote(stage.version or "")
        marks = {version: f"coalesce(s.{version}, t.{version})"} if stage.version else {}
        chosen = f"{stage.same_key} and {_CHANGE} = 'gone'"
        return remove_rows(stage, self._children, chosen, self._keep, using=f"{self._changes} s", marks=marks)


def remove_rows(
    stage: Stage,
    children: Sequence[Children],
    condition: str,
    keep: KeepForUndo | None,
    *,
    using: str = "",
    marks: Mapping[str, str] | None = None,
) -> WriteResult:
    """Delete the rows `t` that the source no longer has, with their children, or mark them if the table does that."""
    if stage.table.marks_deletions:
        return writing.mark_deleted(stage, condition, keep, using, **marks or {})
    joined = f", {using}" if using else ""
    parents = f"select t.* from {stage.table.name} t {joined} where {condition}"
    for child in children:
        if keep:
            child.keep_all_of(parents, keep)
        child.delete_all_of(parents)
    return writing.delete(stage, stage.table, condition, keep, using)


def remove_missing(
    stage: Stage, children: Sequence[Children], keep: KeepForUndo | None, within: str = "true"
) -> WriteResult:
    """Remove those of some stored rows `t` whose keys the stage lacks."""
    is_missing = comparing.is_missing(stage)
    if stage.unspared_keys:
        # Once PostgreSQL can see how few the keys are, it looks them up and does not scan the table.
        is_staged = f"exists (select from {stage.name} s where {stage.same_key})"
        lacked = temporary_table(stage.connection, f"select * from {stage.unspared_keys} t where not {is_staged}")
        is_missing = f"exists (select from {lacked} s where {stage.same_key})"
    return remove_rows(stage, children, f"{is_missing} and {within}", keep)
