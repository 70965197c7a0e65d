"""Finding loads by their source, and rejects by their values."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from psycopg import sql

from bookshop_plugins.page.queries import PAGE_SIZE, REJECT_COLUMNS, VISIBLE, Ledger, Row

# Reading this many takes about as long as the rest of a view.
ROWS_READ_WHOLE = 10_000
_IS_PAST = "(voided or ended_by is not null) as is_past"


@dataclass(frozen=True)
class Search:
    """
    :param since: the first day, in UTC
    :param until: the last day
    :param table: with `feed` and `load`, where to look. With none of them, it is everywhere.
    :param all_rows: everywhere too, read the whole of every reject, and not only of the newest
    """

    text: str = ""
    since: date | None = None
    until: date | None = None
    table: str = ""
    feed: int = 0
    load: int = 0
    all_rows: bool = False

    @property
    def is_narrow(self) -> bool:
        return bool(self.table or self.feed or self.load)

    def loads(self, ledger: Ledger, before: int) -> list[Row]:
        """The newest whose source has the text anywhere, and one more if there is another page."""
        query = f"""
            select * from bookshop_meta.loads
            where {self._chosen_loads} and {self._has_text("source")}
              {"and load_id < %(before)s" if before else ""}
            order by load_id desc limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, before=before, **vars(self))

    def rejects(self, ledger: Ledger) -> list[Row]:
        """A page of them, and one more if there are more."""
        if not self.text.strip("- "):
            return []
        found = self._in_whole_rows(ledger) + ([] if self._reads_all else self._by_value_or_key(ledger))
        distinct = {(reject["load_id"], reject["place"]): reject for reject in found}
        return sorted(distinct.values(), key=lambda reject: (-reject["load_id"], reject["place"]))[: PAGE_SIZE + 1]

    def has_left_out_rows(self, ledger: Ledger) -> bool:
        """Whether some rejects were sought only by their rejected value and their key."""
        query = f"select 1 from {self._newest_rejects('')} offset {ROWS_READ_WHOLE}"
        return not self._reads_all and bool(ledger.first(query, **vars(self)))

    @property
    def _reads_all(self) -> bool:
        return self.is_narrow or self.all_rows

    def _newest_rejects(self, columns: str) -> str:
        return f"""(
            select {columns} from (
                select * from bookshop_meta.loads
                where {self._chosen_loads} and {"rejected > 0" if self.load else "has_rejects"}
                order by finished_at desc
            ) as loads, lateral (
                select * from bookshop_meta.rejects where load_id = coalesce(rejects_load_id, loads.load_id) offset 0
            ) as rejects
            limit {"all" if self._reads_all else ROWS_READ_WHOLE + 1}
        ) as newest"""

    def _in_whole_rows(self, ledger: Ledger) -> list[Row]:
        """This reads the rejects of the chosen loads, the newest load first, until it has a page."""
        columns = f"loads.load_id as own_id, source, finished_at, {_IS_PAST}, rejects.*"
        query = f"""
            select own_id as load_id, source, finished_at, is_past, {REJECT_COLUMNS}
            from {self._newest_rejects(columns)}
            where {self._has_text("replace(raw::text, '-', '')", "replace(%(text)s, '-', '')")}
               {f"or {_starts_with_text('value')} or {_starts_with_text('identity[1]')}" if self._reads_all else ""}
            limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, **vars(self))

    def _has_text(self, within: str, sought: str = "%(text)s") -> str:
        """In any letter case. In the C locale, PostgreSQL lowers only the letters of ASCII."""
        pairs = {(each.upper(), each.lower()) for each in self.text if not each.isascii()}
        for upper, lower in sorted(pair for pair in pairs if pair[0] != pair[1] and len(pair[0]) == 1):
            within, sought = (f"replace({each}, {sql.quote(upper)}, {sql.quote(lower)})" for each in (within, sought))
        return f"strpos(lower({within}), lower({sought})) > 0"

    def _by_value_or_key(self, ledger: Ledger) -> list[Row]:
        """Each of the two is read in the order of its index, so that a common value is as quick as a rare one."""
        queries = [
            f"""(
                select rejects.load_id, source, finished_at, {_IS_PAST}, {REJECT_COLUMNS}
                from bookshop_meta.rejects join bookshop_meta.loads using (load_id)
                where {self._chosen_loads} and {_starts_with_text(column)}
                order by {_searchable(column)} limit {PAGE_SIZE + 1}
            )"""
            for column in ("value", "identity[1]")
        ]
        return ledger.rows(" union all ".join(queries), **vars(self))

    @property
    def _chosen_loads(self) -> str:
        conditions = {
            "finished_at >= %(since)s::timestamp at time zone 'UTC'": self.since,
            "finished_at < (%(until)s::date + 1)::timestamp at time zone 'UTC'": self.until,
            "table_name = %(table)s": self.table,
            "feed_id = %(feed)s": self.feed,
            "load_id = %(load)s": self.load,
        }
        return " and ".join([VISIBLE, *(condition for condition, value in conditions.items() if value)])


def _searchable(value: str) -> str:
    return f'(bookshop_meta.searchable({value}) collate "C")'


def _starts_with_text(column: str) -> str:
    text = _searchable("%(text)s")
    return f"({_searchable(column)} between {text} and {text} || chr(1114111))"
