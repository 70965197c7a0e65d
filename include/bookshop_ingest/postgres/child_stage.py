"""The SQL that replaces the children of staged parents.

`c` is a child table. Its stage is `s`, in which each row has the number of its parent's row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from bookshop_ingest.contract.table import POSITION
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.ledger import kept_rows
from bookshop_ingest.postgres.stage import ROW, STAGE, Stage, comparable, condition_of


@dataclass(frozen=True, kw_only=True)
class ChildStage(Stage):
    """
    :param link: for each column of the foreign key, the parent's column
    :param flag: the column of the parents' stage that marks those which have the list
    :param keeps_rows: the parents name their load, so it can be undone
    """

    link: Mapping[str, str]
    flag: str
    keeps_rows: bool
    counts: Counter[str] = field(default_factory=lambda: Counter(inserted=0, deleted=0))

    def faults(self) -> dict[int, str]:
        """The rows of the parents that have a bad child, each with the reason."""
        found: dict[int, str] = {}
        for check in self.checks:
            failing = self._run(
                f"select distinct {ROW} from ({self._rows_as_stored}) r where not {condition_of(check)}"
            )
            found |= {row: f"has a child that fails the check {check.condition}" for (row,) in failing}
        may_repeat = self.table.key and POSITION not in self.table.key
        if may_repeat and set(self.table.key) <= {column.name for column in self.columns} - set(self.marks):
            key = ", ".join(map(quote, self.table.key))
            repeating = self._run(f"select {ROW} from {self.name} group by {ROW}, {key} having count(*) > 1")
            found |= {row: f"has two children with one {', '.join(self.table.key)}" for (row,) in repeating}
        return found

    def differing(self) -> str:
        def row(alias: str) -> str:
            return f"row({', '.join(comparable(each, f'{alias}.{quote(each.name)}') for each in self.columns)})"

        self._run(f"""
            create temporary table {self._differing} on commit drop as
            select distinct {ROW} from (
                select {ROW}, {row("s")} as child, 1 as side from {self.name} s
                union all
                select p.{ROW}, {row("c")}, -1 from {self.table.name} c join {STAGE} p on {self._is_of("p")}
                where p.{self.flag}
            ) as both_sides
            group by {ROW}, child having sum(side) <> 0
        """)
        return self._differing

    def delete_with(self, parents: str, condition: str) -> None:
        chosen = f"{self._is_of('t')} and {condition}"
        if self.keeps_rows:
            self._keep_of(parents, condition)
        statement = f"delete from {self.table.name} c using {parents} where {chosen}"
        self.counts["deleted"] += self._run(statement).rowcount

    def replace(self, chosen: str) -> None:
        rows = f"{ROW} in ({chosen} intersect select {ROW} from {self._differing})"
        if self.keeps_rows:
            # An undo replaces all the children of the parents that it restores, so those that stay are kept too.
            staying = f"t.{ROW} in ({chosen} except select {ROW} from {self._differing})"
            self._keep_of(f"{STAGE} t", staying)
        self.delete_with(f"{STAGE} t", f"t.{rows}")
        values = {quote(column.name): self._inserted(column) for column in self.columns} | self._stamp
        self.counts["inserted"] += self._run(f"""
            insert into {self.table.name} ({", ".join(values)}) overriding system value
            select {", ".join(values.values())} from {self.name} s where s.{rows}
        """).rowcount

    def _keep_of(self, parents: str, condition: str) -> None:
        whole = kept_rows.as_json(self.table, "c")
        rows = f"select {whole} from {self.table.name} c, {parents} where {self._is_of('t')} and {condition}"
        self._run(kept_rows.keeping(self.load_id, rows, are_deleted=True, child=self.table.name))

    @property
    def _differing(self) -> str:
        return f"{self.name}_differing"

    def _is_of(self, parent: str) -> str:
        return " and ".join(f"c.{quote(own)} = {parent}.{quote(theirs)}" for own, theirs in self.link.items())
