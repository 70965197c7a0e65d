"""Which of a source's names go to which of a table's columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bookshop_ingest.cells.batches import Batch, ReadContext, Source
from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES, TIME_TYPES
from bookshop_ingest.cells.names import fold, looks_like, normalise
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.table import DELETED_AT, EXTRA, LOAD_ID, Column, Table

DEFAULT_VERSION = "updated_at"
GONE = "_bookshop_gone"
_MOST_IMPLIED_DECIMALS = 18


@dataclass(frozen=True)
class ColumnPlan:
    """Which columns a load writes, and how its rows are identified.

    :param columns: what the load writes, `_extra` included
    :param key: what rows merge on; without one they append
    :param lacking_flags: the columns for which a row that lacks them gets the default on insert, and keeps what
        it has on update. For each, the stage has another, named here, that marks such rows.
    :param period: the columns by which rows replace the stored ones, as `replace_by` names them
    :param has_deletions: the stage has the column `GONE`, which marks the rows that are to be deleted
    :param list_flags: for each path in `children=`, the stage's column that marks the rows which have that list
    """

    columns: Sequence[Column]
    key: Sequence[str]
    version: str | None
    lacking_flags: Mapping[str, str]
    period: Sequence[str] = ()
    has_deletions: bool = False
    list_flags: Mapping[str, str] = field(default_factory=dict)

    @property
    def identity(self) -> list[str | None]:
        """The columns by which a later load finds a reject: its key with its version, and its period."""
        return [*((*self.key, self.version) if self.key else ()), *self.period]

    @property
    def flags(self) -> list[str]:
        """The stage's columns of booleans."""
        deletions = [GONE] if self.has_deletions else []
        return [*self.lacking_flags.values(), *deletions, *self.list_flags.values()]


def version_column(table: Table, options: Options) -> Column | None:
    if options.version_column is False:
        return None
    if options.version_column and options.version_column not in table.columns:
        raise Refusal(f"version_column={options.version_column!r} is not a column of {table.name}")
    return table.columns.get(options.version_column or DEFAULT_VERSION)


def refuse_text_version(table: Table, version: Column) -> None:
    if version.type.name in TEXT_TYPES:
        raise Refusal(
            f"{table.name} is versioned by {version.name}, which is text, so 02/02/2026 would lose to "
            "31/01/2026; make it a timestamptz or a number, or pass version_column=False"
        )


def is_versioned_by_time(table: Table, options: Options) -> bool:
    version = version_column(table, options)
    return version is not None and version.type.name in TIME_TYPES


class Mapper:
    """Matches names to columns, and remembers what the source has supplied so far."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table = table
        self.options = options
        self.supplied: set[str] = set()
        self._lacking_in_a_part: set[str] = set()
        self._has_records = self._has_deletions = False
        self.unknown: dict[str, None] = {}
        own = {LOAD_ID, DELETED_AT} if table.marks_deletions else {LOAD_ID}
        self.writable = {
            name: column for name, column in table.columns.items() if not (column.generated or name in own)
        }
        lists = tuple(options.children or ())
        of_children = tuple(f"{path}." for path in lists)
        # A list that has a table of its own is no unknown field.
        columns = set(map(normalise, self.writable))
        self.renames: dict[str, str | None] = {
            **{path: None for path in lists if path.isidentifier() and normalise(path) not in columns},
            **{name: to for name, to in (options.columns or {}).items() if not name.startswith(of_children)},
        }
        if wrong := [column for column in self.renames.values() if column and column not in self.writable]:
            raise Refusal(
                f"columns= maps to {listed(wrong)}, which {table.name} lacks or generates itself",
                f"Its columns: {listed(self.writable)}",
            )
        if wrong := [column for column in options.period if column not in self.writable]:
            raise Refusal(f"replace_by= names {listed(wrong)}, which {table.name} lacks or generates itself")
        self._check_implied_decimals(of_children)
        extra = self.writable.get(EXTRA)
        self.extra = extra if extra and extra.is_json else None
        if self.extra:
            del self.writable[EXTRA]
        self._exact: dict[str, str | None] = {**{name: name for name in self.writable}, **self.renames}
        # Each way of matching is looser than the last. A name that two columns answer to is left out.
        self._by_spelling = [(spell, _unambiguous(self._exact, self.renames, spell)) for spell in (fold, normalise)]

    def _check_implied_decimals(self, of_children: tuple[str, ...]) -> None:
        numbers = [name for name, column in self.writable.items() if column.type.name in NUMBER_TYPES]
        for name, places in (self.options.implied_decimals or {}).items():
            if name not in numbers and not name.startswith(of_children):
                raise Refusal(
                    f"implied_decimals= names {name}, which is no column of numbers in {self.table.name}; correct that",
                    f"Its columns of numbers: {listed(numbers)}",
                )
            if not 0 <= places <= _MOST_IMPLIED_DECIMALS:
                raise Refusal(f"implied_decimals= must give {name} from 0 to {_MOST_IMPLIED_DECIMALS} decimals")

    @property
    def names(self) -> frozenset[str]:
        """What a header may call the columns."""
        return frozenset(self._exact)

    @property
    def filled(self) -> set[str]:
        """The columns that the source has had values for so far, `_extra` included."""
        return self.supplied | ({self.extra.name} if self.extra and self.unknown else set())

    def context(self) -> ReadContext:
        return ReadContext(self.names, self.type_for, self.column_for)

    def column_for(self, name: str) -> str | None:
        return self._match(name)[1]

    def is_withheld(self, name: str) -> bool:
        """Whether `columns=` drops the field of this name. A list that has a table of its own is not dropped."""
        lists = map(normalise, self.options.children or ())
        return self._match(name) == (True, None) and normalise(name) not in lists

    def type_for(self, name: str) -> str | None:
        is_known, column = self._match(name)
        target = self.writable[column] if column else None if is_known else self.extra
        return target.type.name if target else None

    def _match(self, name: str) -> tuple[bool, str | None]:
        """Whether a name is known, and its column unless `columns=` drops it."""
        if name in self._exact:
            return True, self._exact[name]
        return next(
            ((True, known[spell(name)]) for spell, known in self._by_spelling if spell(name) in known), (False, None)
        )

    def assign(self, names: Iterable[str], source: str) -> tuple[dict[str, str], list[str]]:
        """The source's name for each column that it supplies, and the names that fit no column."""
        assigned: dict[str, str] = {}
        unknown = []
        for name in names:
            is_known, column = self._match(name)
            if column:
                if column in assigned:
                    raise Refusal(
                        f"{source}: {listed([assigned[column], name])} both name the column {column}; "
                        f'drop one, as in columns={{"{name}": None}}'
                    )
                assigned[column] = name
            elif not is_known:
                unknown.append(name)
        self.supplied.update(assigned)
        self.unknown.update(dict.fromkeys(unknown))
        return assigned, unknown

    def plan(self, batch: Batch, source: Source) -> ColumnPlan:
        """The load's columns, as this batch and those before it show them. A part's first batch can add some."""
        where = source.part_name(batch.part)
        assigned, _ = self.assign(batch.columns, where)
        self._refuse_misfit(batch, assigned, where)
        if batch.rules.has_header:
            self._lacking_in_a_part |= self.writable.keys() - assigned.keys()
        else:
            self._has_records = True
        if batch.rules.absent_is_unchanged:
            self._lacking_in_a_part |= self.writable.keys()
        self._has_deletions |= batch.deleted is not None

        key = self.table.key
        constants = {name for name, column in self.writable.items() if column.constant is not None}
        if not set(key) <= self.supplied | constants:
            key = []
        if not key and batch.deleted is not None and batch.deleted.any():
            raise keyless(self.table, source.name, need="its deletions cannot be applied")
        if not key and self.options.children:
            raise keyless(self.table, source.name, need="children cannot name their parent")
        names = self.writable.keys() if self._has_records else self.supplied | set(key)
        columns = [column for name, column in self.writable.items() if name in names]
        marked = [
            column.name
            for column in columns
            if column.name in self._lacking_in_a_part or (self._has_records and column.has_changing_default)
            if column.name not in (*key, *self.options.period)
        ]
        return ColumnPlan(
            columns=[*columns, *filter(None, [self.extra])],
            key=key,
            version=self._version(batch) if key else None,
            lacking_flags={name: f"_bookshop_lacks_{number}" for number, name in enumerate(marked)},
            period=self.options.period,
            has_deletions=self._has_deletions and bool(key),
            list_flags={path: f"_bookshop_lists_{n}" for n, path in enumerate(self.options.children or ())},
        )

    def _refuse_misfit(self, batch: Batch, assigned: Mapping[str, str], where: str) -> None:
        has_only_deletions = batch.deleted is not None and len(batch.rows) and batch.deleted.all()
        needed = self.table.key if has_only_deletions else self.writable
        if lacking := [name for name in needed if self.table.columns[name].is_required and name not in assigned]:
            raise Refusal(
                f"{where} lacks {', '.join(lacking)}, which {self.table.name} requires; "
                f'map it, as in columns={{"Their name": "{lacking[0]}"}}',
                f"The source's names: {listed(batch.columns)}",
            )
        if lacking := [name for name in self.options.period if name not in assigned]:
            raise Refusal(
                f"{where} lacks {', '.join(lacking)}, which replace_by= names; map it with columns=, "
                f'or take it from the name, as in pattern="sales_{{{lacking[0]}}}.csv"',
                f"The source's names: {listed(batch.columns)}",
            )
        if not assigned:
            raise Refusal(
                f"{where} names no column of {self.table.name}; map its names with columns=",
                f"The source's names: {listed(batch.columns)}",
            )
        if batch.rules.has_header:
            unknown = [name for name in batch.columns if name in self.unknown]
            _refuse_lookalikes(where, [name for name in self.writable if name not in assigned], unknown)

    def _version(self, batch: Batch) -> str | None:
        version = version_column(self.table, self.options)
        if not version or version.name not in (self.writable if batch.rules.is_whole_state else self.supplied):
            return None
        refuse_text_version(self.table, version)
        return version.name

    def refuse_lookalikes(self, source: str) -> None:
        """Refuse an unknown name that looks like a lacking column. Records show all their names only at the end."""
        _refuse_lookalikes(source, self.lacking(), self.unknown)

    def lacking(self) -> list[str]:
        """The columns that the source has not supplied so far."""
        return [name for name in self.writable if name not in self.supplied]

    def refuse_renamed(self, source: str, steady: Collection[str], names_seen: Collection[str]) -> None:
        """Refuse if a field that the feed has always had is gone just as a new name has come, as after a renaming.

        :param steady: the columns that every earlier row of the feed had
        """
        gone = [name for name in self.lacking() if name in steady and not self._is_dropped(name)]
        new = [name for name in self.unknown if name not in names_seen]
        if gone and new:
            raise Refusal(
                f"{source} lacks {', '.join(gone)}, which the feed has always had, and has a new name; "
                "map or drop that name with columns=",
                f'Pass columns={{"{new[0]}": "{gone[0]}"}} if it is that column, '
                f'or columns={{"{new[0]}": None}} if it is not.',
                f"The new names: {listed(new)}",
            )

    def _is_dropped(self, column: str) -> bool:
        return any(target is None and normalise(name) == normalise(column) for name, target in self.renames.items())

    def add_notes(self, context: ReadContext) -> None:
        if lacking := self.lacking():
            context.note(f"The source lacks {', '.join(lacking)}")
        lifted = {path.partition(".")[0] for path in self.renames}
        if not self.extra and (unknown := [name for name in self.unknown if name not in lifted]):
            context.note(f"Left out, as the table has no such column: {listed(unknown)}")


def _refuse_lookalikes(source: str, lacking: Iterable[str], unknown: Iterable[str]) -> None:
    for column in lacking:
        for name in unknown:
            if looks_like(name, column):
                raise Refusal(
                    f"{source} lacks {column}, but has a name like it; map or drop that name with columns=",
                    f'Pass columns={{"{name}": "{column}"}} if it is that column, '
                    f'or columns={{"{name}": None}} if it is not.',
                )


def _unambiguous(
    names: Mapping[str, str | None], renames: Mapping[str, str | None], spell: Callable[[str], str]
) -> dict[str, str | None]:
    """The column for each spelling of these names, leaving out any spelling that two columns share."""
    # `{"Qty": …}` also speaks for `qty`, but dropping `Unit Price` must leave `unit_price` alone.
    overridden = {name.casefold() for name in renames}
    targets = defaultdict(set)
    for name, column in names.items():
        if name in renames or name.casefold() not in overridden:
            targets[spell(name)].add(column)
    return {spelling: columns.pop() for spelling, columns in targets.items() if len(columns) == 1}


def keyless(table: Table, source: str, need: str = "an overlap would duplicate rows") -> Refusal:
    """The refusal for a load that needs a primary key and has none."""
    return Refusal(f"{table.name} has no primary key that {source} supplies, so {need}; add one to the table")
