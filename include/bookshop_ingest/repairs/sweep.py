"""Finding all that some bans forbid in a table, its children, its history and the ledger, and taking it out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pyarrow as pa

from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.children import ChildTable
from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.mapping import Mapper
from bookshop_ingest.contract.salted import SaltedHashes, as_value, salted
from bookshop_ingest.contract.stored_values import as_checked, as_checked_rows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import expiry, loads, scrubbing
from bookshop_ingest.ledger.scrubbing import StoredReject
from bookshop_ingest.postgres import erasing
from bookshop_ingest.postgres.catalogue import read_table
from bookshop_ingest.postgres.connection import Row
from bookshop_ingest.postgres.reverting import KEPT_BY
from bookshop_ingest.postgres.stage import equal_in
from bookshop_ingest.repairs.held_table import HeldTable
from bookshop_ingest.tables.row_history import RowHistory

_KEPT = "rows kept for undo"


@dataclass(eq=False)
class _Place:
    """Somewhere that holds rows of a table.

    :param what: its rows, as a report calls them
    :param is_past: they are states or kept rows
    :param rewrites: what the last look at it has found
    """

    what: str
    table: Table
    rows: str
    child: ChildTable | None = None
    is_past: bool = False
    rewrites: dict[str, dict[str, str | None] | None] = field(default_factory=dict)


@dataclass
class Swept:
    """What a sweep has done. The counts are by what a report calls the rows."""

    blanked: Counter[str] = field(default_factory=Counter)
    deleted: Counter[str] = field(default_factory=Counter)
    deleted_by_load: Mapping[str, int] = field(default_factory=dict)
    key_hashes: set[str] = field(default_factory=set)
    cell_hashes: set[str] = field(default_factory=set)


class Sweep:
    """One sweep of one table. What it finds may lead to more: a row's other states share its key and its cells."""

    def __init__(self, held: HeldTable, erased: Erased, salt: str) -> None:
        self._held, self._known, self._salt = held, erased, salt
        self._connection, self._table, self._table_id = held.own.connection, held.own.table, held.own.table_id
        self._swept = Swept()
        # For each parent that goes or is blanked, the load that has kept it, if one has, and its key.
        self._gone_parents: set[tuple[int | None, str | None]] = set()
        self._blanked_parents: set[tuple[int | None, str | None]] = set()

    def carry_out(self) -> Swept:
        (own, *others), swept, looked_with = self._places(), self._swept, None
        while looked_with != (erased := self._with_what_was_found()):
            looked_with = erased
            for place in (own, *others):
                self._look_at(place, erased)
        self._scrub_rejects(erased)
        swept.deleted_by_load = erasing.deleted_by_load(self._connection, self._table, own.rewrites)
        for place in others:
            self._rewrite(place)
        for other, rows in erasing.count_cascades(self._connection, self._table, own.rewrites).items():
            swept.deleted[f"rows of {other} that its foreign key deletes or changes"] = rows
        self._rewrite(own)
        return swept

    def _places(self) -> list[_Place]:
        """Parents come before their children."""
        table, table_id = self._table, self._table_id
        places = [
            _Place(f"rows of {table.name}", table, erasing.stored(table)),
            _Place(_KEPT, table, scrubbing.kept(table, table_id), is_past=True),
        ]
        if history := RowHistory.of(self._connection, table_id):
            history.matched_states(self._connection, table)
            states = read_table(self._connection, history.record.name)
            # A state must be blanked just as its row is, though the history's columns may all be null.
            required = {name for name, column in table.columns.items() if column.not_null}
            columns = {name: replace(each, not_null=name in required) for name, each in states.columns.items()}
            states = replace(states, columns=columns)
            places.append(_Place(f"states in {states.name}", states, erasing.stored(states), is_past=True))
        for child in self._held.children:
            places.append(_Place(f"rows of {child.name}", child.table, erasing.stored(child.table), child))
            places.append(_Place(_KEPT, child.table, scrubbing.kept(child.table, table_id, child.name), child, True))
        return places

    def _with_what_was_found(self) -> Erased:
        known, key = self._known, tuple(self._table.key)
        keys = known.keys.get(key, SaltedHashes()).plus(self._salt, self._swept.key_hashes)
        cells = known.cells.plus(self._salt, self._swept.cell_hashes)
        return replace(known, keys={**known.keys, key: keys} if keys else known.keys, cells=cells)

    def _look_at(self, place: _Place, erased: Erased) -> None:
        table, key = self._table, self._table.key
        if place.child:
            erased = erased.of_child(place.child.name, place.table, place.child.link)
        # A row that has passed to someone else is theirs now, and only its past states are the erased person's.
        has_passed_on = "false"
        if place.is_past and key and not place.child:
            has_passed_on = f"exists (select from {table.name} o where {equal_in(key, 'o', 't')})"
        names = [name for name in place.table.columns if name in erased.columns]
        place.rewrites = {}
        kept_by = KEPT_BY if place.what == _KEPT else "0" if place.is_past else "null"
        for rows in erasing.as_texts(self._connection, place.rows, names, f"{has_passed_on}, {kept_by}"):
            self._judge(place, erased, names, rows)

    def _judge(self, place: _Place, erased: Erased, names: Sequence[str], rows: Sequence[Row]) -> None:
        table, (places, has_passed_on, kept_by, *columns) = place.table, zip(*rows, strict=True)
        texts = dict(zip(names, columns, strict=True))
        values = {
            name: pa.array(cells, pa.string())
            if table.columns[name].is_json
            else as_checked(table.columns[name], cells)
            for name, cells in texts.items()
        }
        keys = erased.keys_of(table, values)
        key_texts = [None] * len(rows) if keys is None else keys.to_pylist()
        parents = list(zip(kept_by, key_texts, strict=True))
        is_gone, is_blanked = (
            np.array([bool(place.child) and each in known for each in parents])
            for known in (self._gone_parents, self._blanked_parents)
        )
        fates = erased.fates(table, values, is_blanked)
        personal = [table.columns[name] for name in erased.fields_by_column if name in texts]
        for index in np.flatnonzero(fates.blanked).tolist():
            new = {each.name: erased.blanked_text(each, texts[each.name][index], key_texts[index]) for each in personal}
            if changes := {name: text for name, text in new.items() if text != texts[name][index]}:
                place.rewrites[places[index]] = changes
        place.rewrites |= dict.fromkeys(places[index] for index in np.flatnonzero(fates.gone | is_gone))

        for cells in erased.cells_of(table, values, fates.blanked) if fates.blanked.any() else ():
            self._swept.cell_hashes.update(salted(cells, self._salt) if len(cells) else ())
        if keys is not None and not place.child:
            self._gone_parents.update(compress(parents, fates.gone))
            self._blanked_parents.update(compress(parents, fates.blanked))
            if len(banned := keys.filter(fates.gone & ~np.array(has_passed_on)).drop_null()):
                self._swept.key_hashes.update(salted(banned, self._salt))

    def _rewrite(self, place: _Place) -> None:
        if not place.rewrites:
            return
        if place.what == _KEPT:
            scrubbing.rewrite_kept_rows(self._connection, place.rewrites)
        else:
            erasing.rewrite(self._connection, place.table, place.rewrites, loads.loader_xids_sql(self._table_id))
        for values in place.rewrites.values():
            (self._swept.blanked if values else self._swept.deleted)[place.what] += 1

    def _scrub_rejects(self, erased: Erased) -> None:
        """Delete the rejects of deleted rows, and leave no cells in any other that is the person's."""
        mapper, gone, stripped = Mapper(self._table, Options()), [], {}
        blanked_keys = {key for _, key in self._blanked_parents}
        deleted_keys = erased.keys.get(tuple(self._table.key), SaltedHashes())
        for rejects in scrubbing.rejects_of(self._connection, self._table_id):
            for reject, key in zip(rejects, self._keys_of(rejects, erased), strict=True):
                is_of_a_deleted_row = deleted_keys.include(pa.array([key], pa.string())).any()
                if is_of_a_deleted_row or self._has_in_its_column(reject, erased.deleting, mapper):
                    gone.append(reject.where)
                elif (
                    key in blanked_keys
                    or self._has_in_its_column(reject, erased.blanking, mapper)
                    or erased.stands_in([reject.raw, reject.cells])
                ):
                    stripped[reject.where] = not erased.stands_in(reject.identity)
        expiry.cut_details_of_errors(self._connection, self._table_id)
        if gone:
            scrubbing.delete_rejects(self._connection, gone)
            self._swept.deleted["rejects"] = len(gone)
        if stripped:
            scrubbing.strip_rejects(self._connection, stripped)
            self._swept.blanked["rejects"] = len(stripped)

    def _keys_of(self, rejects: Sequence[StoredReject], erased: Erased) -> list[str | None]:
        columns = [self._table.columns[name] for name in self._table.key]
        if not columns:
            return [None] * len(rejects)
        rows = [[*(each.identity or ()), *[None] * len(columns)][: len(columns)] for each in rejects]
        keys = erased.keys_of(self._table, as_checked_rows(columns, rows))
        return [None] * len(rejects) if keys is None else keys.to_pylist()

    def _has_in_its_column(self, reject: StoredReject, by_column: Mapping[str, SaltedHashes], mapper: Mapper) -> bool:
        for name, cell in reject.raw.items() if isinstance(reject.raw, dict) else ():
            if (own := mapper.column_for(name)) and own in by_column:
                column = self._table.columns[own]
                if by_column[own].include(as_value(column, as_checked(column, [cell]))).any():
                    return True
        return False
