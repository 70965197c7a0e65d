"""A table's history: each state that a row has had, from `_valid_from` until `_valid_to`.

`t` is the table, `h` a state, and `c` a change to the history.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
import psycopg
from psycopg import sql

from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Column, Table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.faults import passes_checks
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.postgres.numbered_keys import HAD_BY, has_rows, temporary_table
from bookshop_ingest.postgres.reverting import KEPT_BY
from bookshop_ingest.postgres.stage import (
    ROW,
    Stage,
    all_of,
    as_one_value,
    differs,
    empty_table,
    equal_in,
    id_array,
    names_of,
)

VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
# In a query for changes, these say when each key's change counts from, and until when.
SINCE, UNTIL = "_bookshop_since", "_bookshop_until"
# When a key's last state ended or, if it is still open, began.
_BOUNDARY = "_bookshop_boundary"
_END = f"coalesce(h.{VALID_TO}, 'infinity')"


@dataclass(frozen=True)
class Timing:
    """When the states that one load writes begin.

    :param delivered: its delivery's time
    :param version: None unless a row's version says when it became valid
    :param timezone: that of a version which has none
    :param corrects: the loads whose open states it replaces, as it is their correction
    :param is_replay: it refills a table that has lost its rows, and the history may have its states already
    """

    delivered: datetime
    loaded: datetime
    version: Column | None = None
    timezone: str = "UTC"
    corrects: Sequence[int] = ()
    is_replay: bool = False

    def of_row(self, alias: str = "t") -> str:
        """SQL for a row's version as a time, or else for the delivery's."""
        delivered = moment_sql(self.delivered)
        return version_or(delivered, self.version, self.timezone, alias) if self.version else delivered

    def has_moved(self, since: str) -> str:
        """SQL for whether a version is later than the key's last state `h`, and is not the one which that has."""
        return f"({since} > h.{_BOUNDARY} and {since} <> {self.of_row('h')})" if self.version else "false"

    def start(self, table: Table) -> str:
        """SQL for when the change `c` starts, after the key's last state `h`. It never changes that state's past."""
        boundary, delivered = f"h.{_BOUNDARY}", moment_sql(self.delivered)
        just_after, is_corrected = f"{boundary} + interval '1 microsecond'", "false"
        if self.corrects and LOAD_ID in table.columns:
            is_corrected = f"h.{VALID_TO} is null and h.{LOAD_ID} = any({id_array(self.corrects)})"
        # Two files of one day may load in either order, so the one that loads second follows the other at once.
        return f"""case
            when {boundary} is null or {self.has_moved(f"c.{SINCE}")} then c.{SINCE}
            when {is_corrected} then {boundary}
            when {delivered} >= {boundary} then {delivered}
            when {self.is_replay} then {boundary}
            when {delivered} + interval '1 day' > {boundary} then {just_after}
            else greatest({moment_sql(self.loaded)}, {just_after})
        end"""


@dataclass(frozen=True)
class States:
    """The statements on one table's history.

    :param name: that of the history's table, qualified and quoted
    """

    connection: Connection
    table: Table
    name: str

    def create(self) -> None:
        columns = ", ".join(map(definition_of, self.table.columns.values()))
        self.connection.queue(
            f"create table {self.name} ({columns}, {VALID_FROM} timestamptz not null, {VALID_TO} timestamptz)"
        )

    def is_empty(self) -> bool:
        return not self.connection.queue(f"select from {self.name} limit 1").count

    def start(self, since: str) -> None:
        """Give an empty history the table's rows. Its index is quicker to build afterwards.

        :param since: SQL for when the row `t` became valid
        """
        self.connection.queue(f"""
            insert into {self.name} ({self._names()}, {VALID_FROM})
            select {self._names("t")}, {since} from {self.table.name} t where {self.is_live("t")}
        """)
        if not self.connection.queue(f"select from pg_index where indrelid = {sql.quote(self.name)}::regclass").count:
            self.connection.queue(
                f"create index on {self.name} ({', '.join(map(quote, self.table.key))}, {VALID_FROM})"
            )

    def differing_keys(self, since: str) -> str:
        """A query for all the keys whose row is not their open state, with `SINCE`.

        :param since: SQL for when the row `t` became valid, which is all null if it is gone
        """
        keys = ", ".join(f"coalesce(t.{quote(name)}, h.{quote(name)}) as {quote(name)}" for name in self.table.key)
        return f"""
            select {keys}, {since} as {SINCE}
            from (select * from {self.table.name} t where {self.is_live("t")}) t
            full join (select * from {self.name} where {VALID_TO} is null) h on {self._same_key("t", "h")}
            where {self._differs("t", "h")}
        """

    def deleted_keys(self, since: str, among: str | None = None) -> str:
        """A query for the keys that have an open state and no row, with `SINCE`.

        :param among: a query for the only keys that count
        """
        is_chosen = f"exists (select from ({among}) b where {self._same_key('b', 'h')})" if among else "true"
        return f"""
            select {names_of(self.table.key, "h")}, {since} as {SINCE} from {self.name} h
            where {VALID_TO} is null and {is_chosen}
              and not exists (select from {self.table.name} t where {self._same_key("t", "h")} and {self.is_live("t")})
        """

    def follow_table(self, keys: str, timing: Timing | None = None) -> None:
        """Make each of some keys' open state the table's row, or close it if that is gone.

        No state starts before the one that it follows, and one that starts with it takes its place.

        :param keys: a query for distinct keys, with `SINCE`
        :param timing: that of the load which has changed them, if a load has
        """
        keys_of_c = names_of(self.table.key, "c")
        start = timing.start(self.table) if timing else f"greatest(c.{SINCE}, h.{_BOUNDARY})"
        changes = self._changes(f"""
            select {keys_of_c}, {start}, 'infinity'::timestamptz,
                   ({start} <= h.{_BOUNDARY}) is true, t.ctid is not null {self._values("t")}
            from ({keys}) c
            left join {self.table.name} t on {self._same_key("t", "c")} and {self.is_live("t")}
            {self._joining_last_state("c")}
            where case when h.{VALID_FROM} is null or h.{VALID_TO} is not null then t.ctid is not null
                       else {self._differs("t", "h")} end
        """)
        self._splice(changes, has_later_states=False)

    def add_earlier_versions(self, versions: Stage, changed: str, timing: Timing) -> None:
        """Give a state to each new version of a key that a higher one in the same source has superseded.

        :param changed: a query for the staged rows that changed the table
        """
        key, since = names_of(self.table.key, "s"), timing.of_row("s")
        values = [
            versions.staged_or(column, f"t.{quote(name)}")
            if name in {each.name for each in versions.columns}
            else f"t.{quote(name)}"
            for name, column in self.table.columns.items()
        ]
        names = (f"{value} as {quote(name)}" for value, name in zip(values, self.table.columns, strict=True))
        new = temporary_table(
            self.connection,
            f"""
            select {", ".join(names)}, {versions.is_gone} as _bookshop_is_gone, {since} as {SINCE},
                   lead({since}) over (partition by {key} order by {since}) as {UNTIL}
            from {versions.name} s join ({changed}) c on {self._same_key("c", "s")}
            left join {self.table.name} t on {self._same_key("t", "s")} {self._joining_last_state("s")}
            where h.{_BOUNDARY} is null or {timing.has_moved(since)}
            """,
        )
        self.connection.queue(f"""
            update {self.name} h set {VALID_TO} = c.{SINCE}
            from (select {key}, min({SINCE}) as {SINCE} from {new} s group by {key}) c
            where {self._same_key("h", "c")} and h.{VALID_TO} is null
        """)
        self.connection.queue(f"""
            insert into {self.name} ({self._names()}, {VALID_FROM}, {VALID_TO})
            select {self._names()}, {SINCE}, {UNTIL} from {new} where not _bookshop_is_gone
        """)

    def lack_any(self, stage: Stage, chosen: str, during: tuple[datetime, datetime] | None) -> bool:
        """Whether any of some good staged rows `s` equals no state of its key, at some time or at any."""
        columns = [self.table.columns[column.name] for column in stage.columns]
        is_equal = all_of(
            f"not {differs(column, stage.staged_or(column, f'h.{quote(column.name)}'), f'h.{quote(column.name)}')}"
            for column in columns
        )
        is_then = f"h.{VALID_FROM} < {moment_sql(during[1])} and {_END} > {moment_sql(during[0])}" if during else "true"
        query = f"""
            select from {stage.name} s where {chosen} and {ROW} > 0 and not {stage.is_gone} and {passes_checks(stage)}
              and not exists (select from {self.name} h where {self._same_key("h", "s")} and {is_equal} and {is_then})
        """
        return has_rows(self.connection, query)

    def _joining_last_state(self, alias: str) -> str:
        return f"""left join lateral (
            select *, coalesce({VALID_TO}, {VALID_FROM}) as {_BOUNDARY} from {self.name} h
            where {self._same_key("h", alias)} order by {VALID_FROM} desc limit 1
        ) h on true"""

    def put_back(self, periods: str, rows: str) -> str:
        """Have some keys hold earlier rows, or none, for a period each. Returns a query for the keys, with `SINCE`.

        :param periods: a query for distinct keys, with `SINCE` and `UNTIL`
        :param rows: a query for the rows, in the table's own types
        """
        changes = self._changes(
            f"""
            select {names_of(self.table.key, "c")}, {SINCE}, {UNTIL}, true, b.{quote(self.table.key[0])} is not null
                   {self._values("b")}
            from ({periods}) c left join ({rows}) b on {self._same_key("b", "c")} and {self.is_live("b")}
            where {SINCE} < {UNTIL}
        """,
            purpose="undone states",
        )
        self._splice(changes, has_later_states=True)
        return f"select {names_of(self.table.key, 'c')}, {SINCE} from {changes} c"

    def periods_written_by(self, load_id: int, kept: str, loaded_at: str) -> str:
        """A query for each key that a load changed, with the period in which that held.

        :param kept: a query for the rows that it updated or deleted, as they were
        :param loaded_at: SQL for when a change counted from, if it has left no state
        """
        key, is_own, is_earlier = self.table.key, f"h.{LOAD_ID} = {load_id}", f"coalesce(h.{LOAD_ID}, 0) < {load_id}"
        return f"""
            select {names_of(key, "c")},
                   coalesce(
                       min({VALID_FROM}) filter (where {is_own}),
                       greatest(
                           max({VALID_FROM}) filter (where {is_earlier}),
                           least({loaded_at}, max({_END}) filter (where {is_earlier}))
                       )
                   ) as {SINCE},
                   coalesce(
                       max({_END}) filter (where {is_own}),
                       min({VALID_FROM}) filter (where h.{LOAD_ID} > {load_id}),
                       'infinity'
                   ) as {UNTIL}
            from (
                select {names_of(key, "h")} from {self.name} h where {is_own}
                union select {names_of(key, "b")} from ({kept}) b
            ) c
            left join {self.name} h on {self._same_key("h", "c")}
            group by {names_of(key, "c")}
        """

    def until(self, periods: str, end: str) -> str:
        """A query for the same periods, none of which goes on past this SQL for a time."""
        return f"select {names_of(self.table.key, 'c')}, {SINCE}, least({UNTIL}, {end}) as {UNTIL} from ({periods}) c"

    def until_confirmed(self, periods: str, confirmed: str, moments: Mapping[int, datetime]) -> str:
        """A query for the same periods, each of which ends when the load that next had its key counts from.

        :param confirmed: a table of keys, with that load's id in `HAD_BY`
        """
        with_loads = f"select c.*, {HAD_BY} from ({periods}) c left join {confirmed} n on {self._same_key('n', 'c')}"
        return self.until(with_loads, moment_of_load(HAD_BY, moments))

    def unless_confirmed(self, periods: str, confirmed: str, rewritten: str) -> str:
        """A query for the periods, less those whose row the next load to have it has left as it was.

        :param rewritten: a query for the rows that later loads have updated or deleted
        """
        return f"""
            select * from ({periods}) c where not exists (
                select from {confirmed} n where {self._same_key("n", "c")}
                  and not exists (select from {self.name} h where {self._same_key("h", "n")} and {LOAD_ID} = {HAD_BY})
                  and not exists (select from ({rewritten}) b where {self._same_key("b", "n")} and {KEPT_BY} = {HAD_BY})
            )
        """

    def written_keys(self, rows: str | None, since: str) -> str:
        """A query for the keys of these rows `t`, or of all the table's, with `SINCE`."""
        return (
            f"select {names_of(self.table.key, 't')}, {since} as {SINCE} from ({rows or f'table {self.table.name}'}) t"
        )

    def rename_column(self, old: str, new: str) -> None:
        self.connection.queue(f"alter table {self.name} rename {quote(old)} to {quote(new)}")

    def add_columns(self, columns: Sequence[Column]) -> None:
        """Add columns, and copy their values into the open states, as adding a column is no change of state."""
        self.connection.queue(f"alter table {self.name} {', '.join(f'add {definition_of(each)}' for each in columns)}")
        values = ", ".join(f"{quote(column.name)} = t.{quote(column.name)}" for column in columns)
        has_values = " or ".join(f"t.{quote(column.name)} is not null" for column in columns)
        self.connection.queue(f"""
            update {self.name} h set {values} from {self.table.name} t
            where {self._same_key("t", "h")} and h.{VALID_TO} is null and ({has_values})
        """)

    def survives_as(self, column: Column, kind: str) -> bool:
        """Whether every state's value in a column would be the same after a cast to another type and back."""
        value = quote(column.name)
        try:
            with self.connection.transaction():
                changes = differs(column, f"{value}::{kind}::{column.type.sql}", value)
                return not has_rows(self.connection, f"select from {self.name} where {changes}")
        except (psycopg.DataError, psycopg.errors.CannotCoerce):
            return False

    def retype_column(self, name: str, kind: str) -> None:
        self.connection.execute(
            f"alter table {self.name} alter {quote(name)} type {kind} using {quote(name)}::{kind}".encode()
        )

    def _changes(self, query: str, purpose: str = "states") -> str:
        """A table of keys, each with a period, whether that may join its neighbours, and its row if it has one."""
        columns = self.table.columns
        own = f"{SINCE} timestamptz, {UNTIL} timestamptz, _bookshop_may_join boolean, _bookshop_has_row boolean"
        values = (definition_of(column) for name, column in columns.items() if name not in self.table.key)
        definition = ", ".join([*(definition_of(columns[name]) for name in self.table.key), own, *values])
        name = empty_table(self.connection, purpose, definition)
        self.connection.queue(f"insert into {name} {query}")
        self.connection.queue(f"analyze {name} ({', '.join(map(quote, self.table.key))}, _bookshop_may_join)")
        return name

    def _splice(self, changes: str, *, has_later_states: bool) -> None:
        """Cut each change's period out of its key's states, put its row there, and join what has become alike."""
        run, names = self.connection.queue, self._names()
        overlaps = f"{self._same_key('h', 'c')} and h.{VALID_FROM} < c.{UNTIL} and {_END} > c.{SINCE}"
        if has_later_states:
            run(f"""
                insert into {self.name} ({names}, {VALID_FROM}, {VALID_TO})
                select {self._names("h")}, c.{UNTIL}, h.{VALID_TO} from {self.name} h join {changes} c on {overlaps}
                where {_END} > c.{UNTIL}
            """)
        run(f"""
            delete from {self.name} h using {changes} c
            where {overlaps} and _bookshop_may_join and h.{VALID_FROM} >= c.{SINCE}
        """)
        run(f"update {self.name} h set {VALID_TO} = c.{SINCE} from {changes} c where {overlaps}")
        run(f"""
            insert into {self.name} ({names}, {VALID_FROM}, {VALID_TO})
            select {self._names("c")}, {SINCE}, nullif({UNTIL}, 'infinity') from {changes} c where _bookshop_has_row
        """)
        for boundary in [UNTIL, SINCE] if has_later_states else [SINCE]:
            run(f"""
                with absorbed as (
                    delete from {self.name} later using {changes} c, {self.name} h
                    where _bookshop_may_join and {self._same_key("later", "c")} and {self._same_key("h", "c")}
                      and later.{VALID_FROM} = c.{boundary} and h.{VALID_TO} = c.{boundary}
                      and not ({self._differs("later", "h")})
                    returning later.*
                )
                update {self.name} h set {VALID_TO} = absorbed.{VALID_TO} from absorbed
                where {self._same_key("h", "absorbed")} and h.{VALID_TO} = absorbed.{VALID_FROM}
            """)

    def is_live(self, alias: str) -> str:
        return f"{alias}.{DELETED_AT} is null" if self.table.marks_deletions else "true"

    def _same_key(self, one: str, other: str) -> str:
        return equal_in(self.table.key, one, other)

    def _differs(self, one: str, other: str) -> str:
        compared = [column for name, column in self.table.columns.items() if name != LOAD_ID]
        return f"{as_one_value(compared, one)} is distinct from {as_one_value(compared, other)}"

    def _names(self, alias: str = "") -> str:
        return names_of(self.table.columns, alias) if alias else ", ".join(map(quote, self.table.columns))

    def _values(self, alias: str) -> str:
        return "".join(f", {alias}.{quote(name)}" for name in self.table.columns if name not in self.table.key)


def definition_of(column: Column) -> str:
    """A column's definition without its checks, as a state that was right once stays in the history."""
    return f"{quote(column.name)} {column.type.sql}" + (
        f" collate {column.loose_collation}" if column.loose_collation else ""
    )


def column_numbers(connection: Connection, table: Table) -> Mapping[str, int]:
    """The number of each column, by its name. A column keeps its number when it is renamed."""
    query = f"select attname, attnum from pg_attribute where attrelid = {table.oid} and attnum > 0 and not attisdropped"
    return dict(connection.queue(query).rows)


def move(connection: Connection, old: str, new: str) -> None:
    """Give a history's table another name, which may be in another schema."""
    (schema, name), (old_schema, old_name) = spellings(new)[0], spellings(old)[0]
    if name != old_name:
        connection.queue(f"alter table {old} rename to {quote(name)}")
    connection.queue(f"alter table {quote(old_schema, name)} set schema {quote(schema)}")


def moment_sql(moment: datetime) -> str:
    return f"{sql.quote(moment)}::timestamptz"


def moment_of_load(load_id: str, moments: Mapping[int, datetime]) -> str:
    """SQL for the time that goes with a load's id, which is itself given as SQL. It is null for any other id."""
    return f"({sql.quote(msgspec.json.encode(moments).decode())}::jsonb ->> {load_id}::text)::timestamptz"


def stamped_moment_or(otherwise: str, moments: Mapping[int, datetime]) -> str:
    """SQL for the time of the load that the row `t` names, or for another time if that load is not among these."""
    return f"coalesce({moment_of_load(f't.{LOAD_ID}', moments)}, {otherwise})"


def version_or(otherwise: str, version: Column, timezone: str, alias: str = "t") -> str:
    """SQL for the time in the version column of a row, or for another time if it has none."""
    value = f"{alias}.{quote(version.name)}"
    if version.type.name != "timestamptz":
        value = f"({value}::timestamp at time zone {sql.quote(timezone)})"
    return f"coalesce({value}, {otherwise})"
