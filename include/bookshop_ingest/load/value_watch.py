"""Asking about a delivery whose amounts have jumped, or which would empty a column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.common.errors import Doubt, shown
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.levels import Gauge, Level, Levels
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.load.jumps import Jump, Pair, WatchedColumn
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres import amounts

_EXAMPLES = 3
_COLUMNS_NAMED = 5


@dataclass
class ValueWatch:
    """Watches one pass over a source. It is shown every row, and then compares them before they are written.

    :param history: the levels of the feed's last deliveries, the newest first
    """

    history: Sequence[Levels]
    jumps: list[Jump] = field(default_factory=list, init=False)
    # By the path of each child table's list, and by "" for the table itself.
    _gauges: dict[str, Gauge] = field(default_factory=dict, init=False)
    _levels: dict[str, Level] = field(default_factory=dict, init=False)
    _number_columns: set[str] = field(default_factory=set, init=False)

    def observe(self, rows: CheckedRows, plan: ColumnPlan, path: str = "") -> None:
        self._gauges.setdefault(path, Gauge()).observe(rows, plan)

    def compare(self, staged: StagedRows, *, has_a_stage: bool) -> None:
        """Find the columns that have jumped. The table is asked only about those that are unlike the last deliveries.

        :param has_a_stage: the rows are still apart from the table's, so each can be compared with the stored one
        """
        stages = {"": staged.stage} | {rows.path: staged.children[rows.child.name].stage for rows in staged.child_rows}
        for path, gauge in self._gauges.items():
            stage, prefix = stages[path], f"{path}." if path else ""
            written = {column.name for column in stage.columns}
            levels = {name: level for name, level in gauge.levels.items() if name in written}
            self._levels |= {prefix + name: level for name, level in levels.items()}
            watched = {name: WatchedColumn.of(prefix + name, level, self.history) for name, level in levels.items()}
            suspects = {name: column for name, column in watched.items() if column.is_unfamiliar}
            pairs = _pairs(staged, list(suspects)) if suspects and has_a_stage and not path else {}
            jumps = {name: jump for name, column in suspects.items() if (jump := column.jump(pairs.get(name, ())))}
            keys = amounts.key_columns(stage.connection, stage.table) if jumps else ()
            self.jumps += [jump for name, jump in jumps.items() if jump.factor is None or name not in keys]
            self._number_columns |= {prefix + name for name in jumps if _holds_numbers(stage.table, name)}

    @property
    def levels(self) -> Levels:
        """What the ledger is to remember if the delivery loads. A column that has jumped then has a new level."""
        return self._levels | {jump.column: replace(self._levels[jump.column], is_new=True) for jump in self.jumps}

    def doubt(self, source: str) -> Doubt:
        named = self.jumps[:_COLUMNS_NAMED]
        problem = f"{source}: {', and '.join(map(_what_happened, named))}"
        if len(self.jumps) > len(named):
            problem += f", and so on for {len(self.jumps) - len(named):,} more columns"
        details = [line for jump in named for line in self._evidence(jump)]
        return Doubt(Question.VALUES_JUMP, f"{problem}; have it corrected at the source", *details)

    def _evidence(self, jump: Jump) -> Iterator[str]:
        for pair in jump.examples[:_EXAMPLES]:
            before = _written(pair.before) if jump.column in self._number_columns else "filled"
            yield f"{jump.column} of {shown(pair.key)} was {before}, and would be {_written(pair.after)}"
        if jump.usual:
            median = self._levels[jump.column].median
            yield f"The median of {jump.column} was about {_written(jump.usual)}, and is now about {_written(median)}"
        if jump.factor and jump.factor > 1:
            digits = 2 if jump.factor < 300 else 3
            yield f'If its numbers now come with no decimal mark, pass implied_decimals={{"{jump.column}": {digits}}}'


def _pairs(staged: StagedRows, names: Sequence[str]) -> Mapping[str, Sequence[Pair]]:
    """For each of these columns, a sample of the rows that are stored already."""
    stage = staged.stage
    if not stage.key:
        return {}
    compared = amounts.stored_and_staged(stage, [stage.table.columns[name] for name in names])
    if staged.cache and 2 * staged.cache.spared > staged.count:
        # The stage holds only the rows that changed. Most did not, so the stored values stand for both sides.
        compared = {name: [(key, before, before) for key, before, _ in rows] for name, rows in compared.items()}
    return {
        name: [Pair(key, _as_float(before), _as_float(after)) for key, before, after in rows]
        for name, rows in compared.items()
    }


def _holds_numbers(table: Table, name: str) -> bool:
    return table.columns[name].type.name in NUMBER_TYPES


def _as_float(number: Decimal | None) -> float | None:
    return None if number is None else float(number)


def _what_happened(jump: Jump) -> str:
    if jump.factor is None:
        return f"{jump.column} is empty, though it has always been filled"
    factor = float(f"{max(jump.factor, 1 / jump.factor):.2g}")
    return f"{jump.column} is about {factor:,.0f} times {'as large as' if jump.factor > 1 else 'smaller than'} before"


def _written(number: float | None) -> str:
    return "empty" if number is None else f"{number:.15g}"
