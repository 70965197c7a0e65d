"""Lists in records, as the rows of child tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, Mask, Rows, Source
from bookshop_ingest.cells.paths import before_projection, holder_of, names_in, search
from bookshop_ingest.cells.records import dig, to_batches, to_records
from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.erased import Erased
from bookshop_ingest.contract.mapping import Mapper
from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.contract.rows import CheckedRows, RowChecker
from bookshop_ingest.contract.table import POSITION, Table
from bookshop_ingest.contract.values.columns import Converters

_SIGNS_OF_MORE = ("has_more", "hasMore", "hasNextPage", "pageInfo.hasNextPage")
_SIGN_FIELDS = {sign.partition(".")[0] for sign in _SIGNS_OF_MORE}


@dataclass(frozen=True)
class ChildTable:
    """A table that is filled from one list in each record.

    :param path: where its list is in a record
    :param link: for each column of its foreign key, the parent's column
    :param name: that of its table, which in a dry run may be only a copy
    """

    path: str
    table: Table
    link: Mapping[str, str]
    name: str


class ChildRows(Spool[CheckedRows]):
    """One child table's checked rows, each numbered as its parent is. They wait until the parents are staged."""

    def __init__(self, child: ChildTable, parents: Converters) -> None:
        super().__init__()
        self.child, self.path = child, child.path
        self.checker: RowChecker | None = None
        implied, prefix = (parents.options.implied_decimals or {}).items(), f"{child.path}."
        own_implied = {name.removeprefix(prefix): places for name, places in implied if name.startswith(prefix)}
        options = replace(parents.options.of_child(child.path), implied_decimals=own_implied)
        # Children are replaced as a whole, so their own key decides nothing about how they load.
        self._mapper = Mapper(replace(child.table, key=[]), options)
        self._source = Source(f"{parents.source.name}, {child.path}", lambda context: iter(()), parents.source.parts)
        self._converters = Converters(self._source, options, parents.context)
        self._fields = names_in(child.path, "children") | _SIGN_FIELDS

    def check(
        self, parents: Batch, keys: Mapping[str, Cells], live: Mask, erased: Erased | None, blanked: Mask
    ) -> tuple[Mask, dict[int, tuple[str, str]]]:
        """Check and keep one batch's children.

        Returns which parents have the list and, by the row of each parent that has a bad child, the reason and its
        detail.

        :param blanked: the parents that are an erased person's
        """
        has_list, faults = np.zeros(len(parents.rows), bool), {}
        children: list[Any] = []
        owners: list[int] = []
        positions: list[int] = []
        for index, record in enumerate(to_records(parents, self._fields)):
            found = self._list_in(record, parents.rows[index]) if live[index] else None
            if isinstance(found, list) and all(type(each) is dict for each in found):
                has_list[index] = True
                children += found
                owners += [index] * len(found)
                positions += range(1, len(found) + 1)
            elif found is not None:
                faults[int(parents.rows[index])] = "is not a list of objects", ""
        rules = replace(parents.rules, has_header=False, absent_is_unchanged=False)
        places = np.arange(len(children))
        for batch in to_batches(children, places, source=self._source.name, names=self._mapper.names, rules=rules):
            if len(batch.rows):
                owner = np.array(owners)[batch.rows]
                columns = self._with_link(batch, keys, owner, np.array(positions)[batch.rows])
                own = replace(batch, rows=parents.rows[owner], columns=columns)
                faults |= self._check(own, rules, erased, blanked[owner])
        return has_list, faults

    def finish(self) -> None:
        """Make the checks that are possible only once every row has been read."""
        if self.checker:
            self._converters.refuse_ambiguous_columns(at_end=True)
            if not self.checker.rules.has_fixed_fields:
                self._mapper.refuse_lookalikes(self._source.name)

    def add_notes(self) -> None:
        own = self._mapper.context()
        if self.checker:
            self._mapper.add_notes(own)
        for note in own.notes:
            self._converters.context.note(f"{self.child.name}: {note}")

    def _list_in(self, record: dict[str, Any], row: int) -> Any:
        holder = holder_of(self.path, record)
        may_tell = isinstance(holder, dict) and not _SIGN_FIELDS.isdisjoint(holder)
        if may_tell and any(dig(holder, sign) is True for sign in _SIGNS_OF_MORE):
            raise Refusal(
                f"{self._source.name} is cut short in {self._source.row_name(row)}, as the API says that it has more; "
                "ask for a longer list, or read the rest with records="
            )
        found = search(self.path, record, "children")
        # A projection makes null of what is not a list, which must not pass for an absent one.
        return before_projection(self.path, record) if found is None else found

    def _with_link(self, batch: Batch, keys: Mapping[str, Cells], owner: Rows, positions: Rows) -> dict[str, Cells]:
        """The children's columns, with the key of each one's parent and its position in the list."""
        own = {column: keys[of_parent].take(owner) for column, of_parent in self.child.link.items()}
        if POSITION in self.child.table.columns:
            own[POSITION] = Cells(pa.array(positions).cast(pa.string()))
        return {name: cells for name, cells in batch.columns.items() if self._mapper.column_for(name) not in own} | own

    def _check(
        self, batch: Batch, rules: FormatRules, erased: Erased | None, blanked: Mask
    ) -> dict[int, tuple[str, str]]:
        with Rejects() as rejects:
            rejects.start_again(erased and erased.of_child(self.child.name, self.child.table, self.child.link))
            plan = self.checker.plan if self.checker else self._mapper.plan(batch, self._source)
            self.checker = RowChecker(plan, rules, self._mapper, self._converters, rejects, keeps_rejected_keys=False)
            self.append(self.checker.check(batch, blanked))
            return {
                reject.row: (f"has a child whose {reject.column} {reject.reason}", f" ({shown(reject.value)})")
                for some in rejects
                for reject in some
            }
