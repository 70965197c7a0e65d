"""Finding loads by their source, and rejects by their values."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from bookshop_plugins.page.queries import PAGE_SIZE, REJECT_COLUMNS, VISIBLE, Ledger, Row


@dataclass(frozen=True)
class Search:
    """
    :param since: the first day, in UTC
    :param until: the last day
    :param table: with `feed` and `load`, where to look. With none of them, it is everywhere.
    """

    text: str = ""
    since: date | None = None
    until: date | None = None
    table: str = ""
    feed: int = 0
    load: int = 0

    @property
    def is_narrow(self) -> bool:
        return bool(self.table or self.feed or self.load)

    def loads(self, ledger: Ledger, before: int) -> list[Row]:
        """The newest whose source has the text anywhere, and one more if there is another page."""
        query = f"""
            select * from bookshop_meta.loads
            where {self._chosen_loads} and strpos(lower(source), lower(%(text)s)) > 0
              {"and load_id < %(before)s" if before else ""}
            order by load_id desc limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, before=before, **vars(self))

    def rejects(self, ledger: Ledger) -> list[Row]:
        """A page of them, and one more if there are more."""
        if not self.text.strip("- "):
            return []
        found = self._in_whole_rows(ledger) if self.is_narrow else self._by_value_or_key(ledger)
        distinct = {(reject["load_id"], reject["place"]): reject for reject in found}
        return sorted(distinct.values(), key=lambda reject: (-reject["load_id"], reject["place"]))[: PAGE_SIZE + 1]

    def _in_whole_rows(self, ledger: Ledger) -> list[Row]:
        """This reads every reject of the chosen loads, the newest load first, until it has a page."""
        query = f"""
            select loads.load_id, source, finished_at, reject.*
            from (
                select * from bookshop_meta.loads
                where {self._chosen_loads} and {"rejected > 0" if self.load else "has_rejects"} order by load_id desc
            ) as loads, lateral (
                select {REJECT_COLUMNS} from bookshop_meta.rejects
                where load_id = coalesce(rejects_load_id, loads.load_id)
                  and (strpos(lower(replace(raw::text, '-', '')), lower(replace(%(text)s, '-', ''))) > 0
                       or {_starts_with_text("value")} or {_starts_with_text("identity[1]")})
                limit {PAGE_SIZE + 1}
            ) as reject
            limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, **vars(self))

    def _by_value_or_key(self, ledger: Ledger) -> list[Row]:
        """Each of the two is read in the order of its index, so that a common value is as quick as a rare one."""
        queries = [
            f"""(
                select rejects.load_id, source, finished_at, {REJECT_COLUMNS}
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
