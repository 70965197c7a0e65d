"""What the ledger keeps to see that a table is still as it was left.

The cheap sign is where a few rows lie and which transaction wrote them, as no restore keeps both. When that is gone,
a scan looks for the last load's id, or for the hashes of the same rows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.ledger.rows import as_literal
from bookshop_ingest.postgres.catalogue import fingerprint_of
from bookshop_ingest.postgres.connection import Connection, Queued
from bookshop_ingest.postgres.scans import RowHashSample, identifying_columns, row_hash
from bookshop_ingest.postgres.stage import id_array

# An OID in the ledger means nothing once that has been restored into another database, which changes its own.
THIS_LEDGER = "'bookshop_meta.tables'::regclass::oid"
_ROWS = 3


@dataclass(frozen=True)
class TableState:
    """What one cheap query tells of a table, and the columns of its row in `tables`, which the migrations explain."""

    fingerprint: str
    is_empty: bool
    sign_holds: bool
    is_same_ledger: bool
    sign_writers: Sequence[str] | None
    revision: int
    reset_at: int
    unknown_before: datetime | None
    last_load_id: int | None
    foreign_ids: Sequence[int]
    present: RowHashSample | None
    absent: RowHashSample | None

    @property
    def is_as_left(self) -> bool:
        """Whether the cheap sign proves that the table is as it was left. If it does not, only a scan can tell."""
        return self.is_same_ledger and (self.sign_writers == [] if self.is_empty else self.sign_holds)


def touch(connection: Connection, table_id: int) -> Queued:
    """Note that a table's history may have changed. Its row then bears the id of the transaction in hand."""
    return connection.queue(
        f"update bookshop_meta.tables set revision = revision + 1 where table_id = {table_id} returning revision"
    )


@dataclass(frozen=True)
class RestoreCheck:
    """Reads and renews what the ledger keeps of one table, by which a restore of it shows."""

    connection: Connection
    table: Table
    table_id: int

    def state(self) -> TableState:
        [row] = self.connection.queue(f"""
            select {fingerprint_of(str(self.table.oid))}, not exists (select from {self.table.name}),
                   {self._sign_holds},
                   ledger = {THIS_LEDGER}, sign_writers, revision, reset_at, unknown_before, last_load_id, foreign_ids,
                   present, absent
            from bookshop_meta.tables as known where table_id = {self.table_id}
        """).rows
        columns = [*row[:-2], *(witness and RowHashSample(**witness) for witness in row[-2:])]
        return TableState(*columns)

    def touch(self) -> Queued:
        return touch(self.connection, self.table_id)

    def next_revision(self) -> int:
        """Note that the table's loads may have changed, and return the revision by which other runs will see that."""
        return int(self.touch().rows[0][0])

    def take_written(self, places: Sequence[str] | None, hashed: Sequence[Column], *, is_conclusive: bool) -> None:
        """Remember a few rows that the transaction in hand has written.

        :param places: where some of them lie, or None after a COPY, which does not tell
        :param hashed: the columns by which a scan is to find them again, unless `_load_id` does
        """
        blocks = f"pg_relation_size({self.table.oid}) / current_setting('block_size')::integer"
        at_the_end = f"ctid >= (select format('(%s,0)', greatest({blocks} - 2, 0))::tid)"
        near = [f"ctid = any({sql.quote(list(places))}::tid[])"] if places else ["ctid < '(1,0)'", at_the_end]
        is_own = f"t.xmin = (select xmin from bookshop_meta.tables where table_id = {self.table_id})"
        likely = " union ".join(self._rows(hashed, f"where {each} and {is_own} order by ctid desc") for each in near)
        # A COPY fills the table's end, unless the whole file fitted into gaps further up.
        anywhere = self._rows(hashed, f"where {is_own} and not exists (table likely)")
        self.touch()
        self._take(
            f"with likely as ({likely}) table likely union all {anywhere}", hashed, is_conclusive, "places is not null"
        )
        self._update("absent = null")

    def take_deleted(self, hashes: Sequence[int]) -> None:
        """Remember a few rows that a load has deleted, which must stay gone.

        The cheap sign is taken anew only if the load has deleted the rows that it rested on.
        """
        self.touch()
        self._take_newest(f"not {self._sign_holds}")
        witness = RowHashSample([column.name for column in identifying_columns(self.table)], hashes)
        self._update(f"absent = {as_literal(witness)}")

    def take_afresh(self, foreign_ids: Collection[int] | None = None) -> None:
        """Scan the table, and remember its newest rows as they are now."""
        self._take_newest("true")
        foreign = "foreign_ids" if foreign_ids is None else id_array(foreign_ids)
        self._update(f"absent = null, foreign_ids = {foreign}, ledger = {THIS_LEDGER}")

    def require(self, present: RowHashSample | None, absent: RowHashSample | None) -> None:
        """Have later scans also check that some rows are present and others absent, as they must after an undo."""
        self._update(
            f"present = {as_literal(present) if present else 'null'}, "
            f"absent = {as_literal(absent) if absent else 'null'}"
        )

    def renew_sign(self, foreign_ids: Collection[int]) -> None:
        """Take a new cheap sign after a scan has passed. It rests on the newest rows, which a purge will leave."""
        self._update(f"""
            (sign_places, sign_writers) =
                (select array_agg(place), array_agg(writer) from {self._newest([])} as chosen),
            foreign_ids = {id_array(foreign_ids)}, ledger = {THIS_LEDGER}
        """)

    def note_emptied(self) -> None:
        """Record that the table is empty, so that no load so far counts as having filled it."""
        self.take_afresh(())
        self._update("unknown_before = null, reset_at = (select coalesce(max(load_id), 0) from bookshop_meta.loads)")

    def note_unknown_rows(self) -> None:
        """Record that any file that has come so far may be in the table, though the ledger does not know of it."""
        self._update("unknown_before = now()")

    @property
    def _sign_holds(self) -> str:
        return f"""exists (
            select from {self.table.name} as t
            where t.ctid = any(known.sign_places) and t.xmin::text = any(known.sign_writers)
        )"""

    def _rows(self, hashed: Sequence[Column], choice: str) -> str:
        stamp = f"t.{LOAD_ID}" if LOAD_ID in self.table.columns else "null::bigint"
        values = (
            f"t.ctid as place, t.xmin::text as writer, {stamp} as load_id, {row_hash(hashed) if hashed else 0} as hash"
        )
        return f"(select {values} from {self.table.name} as t {choice} limit {_ROWS})"

    def _newest(self, hashed: Sequence[Column], condition: str = "true") -> str:
        order = f"{LOAD_ID} desc nulls last" if LOAD_ID in self.table.columns else "ctid desc"
        return self._rows(hashed, f"where {condition} order by {order}")

    def _take_newest(self, condition: str) -> None:
        hashed = [] if LOAD_ID in self.table.columns else identifying_columns(self.table)
        is_wanted = f"(select {condition} from bookshop_meta.tables as known where table_id = {self.table_id})"
        self._take(self._newest(hashed, is_wanted), hashed, False, is_wanted)

    def _take(self, rows: str, hashed: Sequence[Column], is_conclusive: bool, condition: str) -> None:
        witness = as_literal(RowHashSample([column.name for column in hashed], (), is_conclusive))
        self._update(
            f"""
            sign_places = coalesce(places, '{{}}'), sign_writers = coalesce(writers, '{{}}'), last_load_id = load_id,
            present =
                {f"{witness}::jsonb || jsonb_build_object('hashes', coalesce(hashes, '[]'))" if hashed else "null"}
            from (
                select array_agg(place) as places, array_agg(writer) as writers, max(load_id) as load_id,
                       jsonb_agg(hash) as hashes
                from ({rows}) as chosen
            ) as sign
            """,
            f"and {condition}",
        )

    def _update(self, settings: str, rest: str = "") -> Queued:
        return self.connection.queue(
            f"update bookshop_meta.tables as known set {settings} where table_id = {self.table_id} {rest}"
        )
