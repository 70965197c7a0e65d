"""Making the stored children of some parents equal to the staged ones.

Here `t` is the child table, `s` its stage, and `p` a parent. Each staged child has the number of its parent's row.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from bookshop_ingest.contract.table import POSITION
from bookshop_ingest.postgres import writing
from bookshop_ingest.postgres.faults import checks_of, failing_rows
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import (
    ROW,
    Stage,
    as_json,
    as_one_value,
    assignments,
    differs,
    empty_table,
    equal_in,
    names_of,
)
from bookshop_ingest.postgres.writing import KeepForUndo, WriteResult


@dataclass
class Children:
    """The staged rows of one child table, and the statements that have written them.

    :param link: for each column of the foreign key, the parent's column
    :param flag: the column of the parents' stage that marks those which have the list
    """

    stage: Stage
    link: Mapping[str, str]
    flag: str = ""
    inserted: list[WriteResult] = field(default_factory=list)
    updated: list[WriteResult] = field(default_factory=list)
    deleted: list[WriteResult] = field(default_factory=list)

    @property
    def key(self) -> list[str]:
        """The child table's own key, if the source supplies all of it."""
        supplied = {column.name for column in self.stage.columns} - set(self.stage.lacking_flags)
        return list(self.stage.table.key) if set(self.stage.table.key) <= supplied else []

    def is_child_of(self, parent: str, child: str = "t") -> str:
        return " and ".join(f"{child}.{quote(own)} = {parent}.{quote(theirs)}" for own, theirs in self.link.items())

    def faults(self) -> dict[int, str]:
        """The rows of the parents that have a bad child, each with the reason."""
        stage, checks, found = self.stage, checks_of(self.stage), {}
        failing = stage.run(failing_rows(stage)) if checks else None
        if self.key and POSITION not in self.key:
            repeating = (
                f"select {ROW} from {stage.name} s group by {ROW}, {names_of(self.key, 's')} having count(*) > 1"
            )
            found = {row: f"has two children with one {', '.join(self.key)}" for (row,) in stage.run(repeating).rows}
        for row, broken in failing.rows if failing else ():
            found.setdefault(row, f"has a child that fails the check {checks[broken[0]].condition}")
        return found

    def differing(self, parents: str) -> str:
        """Make a table of the numbers of those staged parents whose children differ from the stored ones."""
        stage = self.stage
        name = empty_table(stage.connection, f"differing {stage.name}", f"{ROW} bigint")
        stage.run(f"""
            insert into {name} select distinct {ROW} from (
                select {ROW}, {as_one_value(stage.columns, "s")} as child, 1 as side from {stage.name} s
                where {ROW} in (select {ROW} from {parents} p)
                union all
                select p.{ROW}, {as_one_value(stage.columns, "t")}, -1
                from {stage.table.name} t join {parents} p on {self.is_child_of("p")} where p.{self.flag}
            ) as both_sides
            group by {ROW}, child having sum(side) <> 0
        """)
        return name

    def keep_all_of(self, parents: str, keep: KeepForUndo) -> None:
        """Keep all the children of these parents for an undo, which gives each parent its whole list back."""
        table = self.stage.table
        rows = f"""
            select {as_json(table, "t")}, t.xmin::text
            from {table.name} t join ({parents}) p on {self.is_child_of("p")}
        """
        self.stage.run(keep(rows, are_deleted=True, child=table.name))

    def delete_all_of(self, parents: str, unless: str = "false") -> None:
        chosen = f"{self.is_child_of('p')} and not ({unless})"
        self.deleted.append(writing.delete(self.stage, self.stage.table, chosen, None, using=f"({parents}) p"))

    def replace(self, parents: str, own_rows: str) -> None:
        """Replace some parents' children. Equal ones stay, and keep their other columns and what refers to them.

        :param parents: a query for the stored parents whose lists are to be replaced
        :param own_rows: whether a staged child belongs to one of those
        """
        stage, table = self.stage, self.stage.table
        if self.key:
            same = equal_in(dict.fromkeys([*self.key, *self.link]), "t", "s")
            self.delete_all_of(parents, unless=f"exists (select from {stage.name} s where {same} and {own_rows})")
            values = {column: stage.merged(column) for column in stage.columns if column.name not in self.key}
            if values:
                changed = " or ".join(
                    differs(column, value, f"t.{quote(column.name)}") for column, value in values.items()
                )
                new_values = {quote(column.name): value for column, value in values.items()} | stage.stamp
                update = f"update {table.name} t set {assignments(new_values)} from {stage.name} s"
                self.updated.append(writing.write(stage, f"{update} where {same} and {own_rows} and ({changed})"))
            # The sort has the whole join done first, so that it never scans the rows that are being inserted.
            own_rows += f" and not exists (select from {table.name} t where {same}) order by s.ctid"
        else:
            stored = f"{table.name} t join ({parents}) p on {self.is_child_of('p')}"
            staged = f"{stage.name} s where {own_rows}"
            self.delete_all_of(parents, unless=f"not {self._is_surplus('t', stored, 's', staged)}")
            own_rows = self._is_surplus("s", staged, "t", stored)
        self.insert(own_rows)

    def _is_surplus(self, own: str, own_rows: str, other: str, other_rows: str) -> str:
        """SQL for whether a row is left over when the equal rows of two sides are paired off."""
        columns = self.stage.columns
        return f"""({own}.tableoid, {own}.ctid) in (
            select relation, place from (
                select relation, place,
                       sum(side) over (partition by child order by side rows unbounded preceding) as surplus
                from (
                    select {own}.tableoid, {own}.ctid, {as_one_value(columns, own)}, 1 from {own_rows}
                    union all select null, null, {as_one_value(columns, other)}, -1 from {other_rows}
                ) as both_sides (relation, place, child, side)
            ) as paired
            where surplus > 0
        )"""

    def insert(self, rows: str) -> None:
        """Insert some of the staged children.

        :param rows: whether a staged child is one of those
        """
        statement = self.stage.inserting(f"{self.stage.name} s where {rows}")
        # A session plans a foreign key's check once. If the parents are few then, it scans them ever after.
        with self.stage.connection.by_index():
            self.inserted.append(writing.write(self.stage, statement))
