"""Finding loads by their source, and rejects by their values."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from psycopg import sql

from bookshop_plugins.page.queries import PAGE_SIZE, REJECT_COLUMNS, VISIBLE, Ledger, Row

# A search of the whole ledger reads the whole row of only this many of the newest rejects, which takes about as long
# as the rest of the view. Older rejects are found through the indexes on their rejected value and their key.
ROWS_READ_WHOLE = 10_000
_IS_PAST = "(voided or ended_by is not null) as is_past"


@dataclass(frozen=True)
class Search:
    """What a reader is looking for, and where.

    :param since: the first day, in UTC
    :param until: the last day
    :param table: look only in this table. `feed` and `load` narrow the search in the same way.
    :param all_rows: read the whole row of every reject, as a narrowed search always does
    """

    text: str = ""
    since: date | None = None
    until: date | None = None
    table: str = ""
    feed: int = 0
    load: int = 0
    all_rows: bool = False

    def loads(self, ledger: Ledger, before: int) -> list[Row]:
        """The newest loads whose source contains the text, and one more if there is another page."""
        # The text rules out nearly every load, so it is tested before the reader's DAGs are.
        is_match = f"case when {self._has_text('source')} then {VISIBLE} end"
        query = f"""
            select * from bookshop_meta.loads
            where {" and ".join([*self._narrowing, is_match])}
              {"and load_id < %(before)s" if before else ""}
            order by load_id desc limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, before=before, **vars(self))

    def rejects(self, ledger: Ledger) -> list[Row]:
        """A page of the rejects that match the text, and one more if there are more."""
        if not self.text.strip("- "):
            return []
        found = self._in_whole_rows(ledger) + ([] if self._reads_all_rows else self._by_value_or_key(ledger))
        distinct = {(reject["load_id"], reject["place"]): reject for reject in found}
        return sorted(distinct.values(), key=lambda reject: (-reject["load_id"], reject["place"]))[: PAGE_SIZE + 1]

    def has_left_out_rows(self, ledger: Ledger) -> bool:
        """Whether there are rejects too old to be read whole, which were sought only by their value and key.

        The search itself stops once it has a page, so it cannot tell. This only counts, and reads no row's text.
        """
        query = f"select 1 from {self._newest_rejects('')} offset {ROWS_READ_WHOLE}"
        return not self._reads_all_rows and bool(ledger.first(query, **vars(self)))

    @property
    def _reads_all_rows(self) -> bool:
        return bool(self.table or self.feed or self.load or self.all_rows)

    def _newest_rejects(self, columns: str) -> str:
        """SQL for a subquery of the rejects that are read whole, the newest load first.

        Its `offset 0` keeps PostgreSQL from flattening the join, so that it goes load by load and can stop early.
        """
        return f"""(
            select {columns} from (
                select * from bookshop_meta.loads
                where {self._load_conditions} and {"rejected > 0" if self.load else "has_rejects"}
                order by finished_at desc
            ) as loads, lateral (
                select * from bookshop_meta.rejects where load_id = coalesce(rejects_load_id, loads.load_id) offset 0
            ) as rejects
            limit {"all" if self._reads_all_rows else ROWS_READ_WHOLE + 1}
        ) as newest"""

    def _in_whole_rows(self, ledger: Ledger) -> list[Row]:
        """The newest rejects that have the text anywhere in their row, ignoring hyphens, up to a page and one more."""
        columns = f"loads.load_id as own_id, source, finished_at, {_IS_PAST}, rejects.*"
        # When every reject is read, `_by_value_or_key` is not run, so its two conditions are added here.
        starts = f"or {_starts_with_text('value')} or {_starts_with_text('identity[1]')}"
        query = f"""
            select own_id as load_id, source, finished_at, is_past, {REJECT_COLUMNS}
            from {self._newest_rejects(columns)}
            where {self._has_text("replace(raw::text, '-', '')", "replace(%(text)s, '-', '')")}
               {starts if self._reads_all_rows else ""}
            limit {PAGE_SIZE + 1}
        """
        return ledger.rows(query, **vars(self))

    def _has_text(self, within: str, sought: str = "%(text)s") -> str:
        """SQL for whether `within` contains `sought`, in any letter case.

        In the C locale PostgreSQL lowers only ASCII, so each other letter of the text is lowered by a `replace`.
        """
        pairs = {(each.upper(), each.lower()) for each in self.text if not each.isascii()}
        for upper, lower in sorted(pair for pair in pairs if pair[0] != pair[1] and len(pair[0]) == 1):
            within, sought = (f"replace({each}, {sql.quote(upper)}, {sql.quote(lower)})" for each in (within, sought))
        return f"strpos(lower({within}), lower({sought})) > 0"

    def _by_value_or_key(self, ledger: Ledger) -> list[Row]:
        """The rejects of any age whose rejected value or key starts with the text.

        Values and keys are each read in the order of their index, so that a common value is as quick as a rare one.
        """
        queries = [
            f"""(
                select rejects.load_id, source, finished_at, {_IS_PAST}, {REJECT_COLUMNS}
                from bookshop_meta.rejects join bookshop_meta.loads using (load_id)
                where {self._load_conditions} and {_starts_with_text(column)}
                order by {_searchable(column)} limit {PAGE_SIZE + 1}
            )"""
            for column in ("value", "identity[1]")
        ]
        return ledger.rows(" union all ".join(queries), **vars(self))

    @property
    def _load_conditions(self) -> str:
        return " and ".join([VISIBLE, *self._narrowing])

    @property
    def _narrowing(self) -> list[str]:
        conditions = {
            "finished_at >= %(since)s::timestamp at time zone 'UTC'": self.since,
            "finished_at < (%(until)s::date + 1)::timestamp at time zone 'UTC'": self.until,
            "table_name = %(table)s": self.table,
            "feed_id = %(feed)s": self.feed,
            "load_id = %(load)s": self.load,
        }
        return [condition for condition, value in conditions.items() if value]


def _searchable(value: str) -> str:
    return f'(bookshop_meta.searchable({value}) collate "C")'


def _starts_with_text(column: str) -> str:
    """SQL for a prefix match, as a range that an index can serve. `chr(1114111)` is Unicode's last character."""
    text = _searchable("%(text)s")
    return f"({_searchable(column)} between {text} and {text} || chr(1114111))"
