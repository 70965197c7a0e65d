"""Turning a record that updates only some groups of a JSON list into one that has the row's whole list.

In the stage, such an update is an object with the groups that it replaces and their items. A whole list is an array.
"""

from __future__ import annotations

from collections.abc import Callable

from psycopg import sql

from bookshop_ingest.cells.batches import ListUpdates
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, equal_in, names_of


def complete_lists(stage: Stage, updates: ListUpdates, column_for: Callable[[str], str | None]) -> None:
    """Replace each staged update with the whole list, if the table has a JSON column for that.

    An item stands unless a later record, up to the update itself, replaces its group or the whole list.
    """
    columns = {column.name: column for column in stage.columns}
    target = columns.get(column_for(updates.field) or "")
    if not (target and target.is_json):
        return
    column, key, group = quote(target.name), [*stage.key] or [ROW], sql.quote(updates.group)
    is_update = f"jsonb_typeof(s.{column}::jsonb) = 'object'"
    has_list = "true"
    if target.name in stage.lacking_flags:
        has_list = f"({stage.is_gone} or not s.{stage.lacking_flags[target.name]})"
    stored = f"""
        union all select {names_of(key, "t")}, 0, t.{column}::jsonb, null from {stage.table.name} t
        where ({names_of(key, "t")}) in (select {names_of(key, "s")} from updates s) and {stage.is_live}
    """
    replacing = f"""
        select from lists later where {equal_in(key, "later", "l")} and later._list > l._list and later._list <= _update
    """
    values = [f"{column} = whole.items"]
    if lifted := columns.get(column_for(updates.from_first_item) or ""):
        first = f"(whole.items -> 0 ->> {sql.quote(updates.from_first_item)})::{lifted.type.sql}"
        values.append(f"{quote(lifted.name)} = coalesce({first}, s.{quote(lifted.name)})")
    stage.run(f"""
        with updates as (select {names_of(key, "s")}, s.{ROW} as _update from {stage.name} s where {is_update}),
        lists as (
            select {names_of(key, "s")}, s.{ROW} as _list,
                   coalesce(s.{column}::jsonb -> {sql.quote(updates.field)}, s.{column}::jsonb) as _items,
                   s.{column}::jsonb -> {sql.quote(updates.groups)} as _groups
            from {stage.name} s
            where {has_list} and s.{ROW} > 0 and ({names_of(key, "s")}) in (select {names_of(key, "s")} from updates s)
            {stored if stage.key else ""}
        ),
        items as (
            select u.*, _list, _item, _place,
                   min(array[_list, _place]) over (partition by _update, _item -> {group}) as _place_of_group
            from updates u join lists l on {equal_in(key, "u", "l")} and _list <= _update,
                 jsonb_path_query(_items, 'strict $[*]', silent => true) with ordinality as each (_item, _place)
            where not exists ({replacing} and later._groups is null)
        ),
        standing as (
            select _update, jsonb_agg(_item order by _place_of_group, _list, _place) as items from items l
            where not exists ({replacing} and later._groups ? (_item ->> {group}))
            group by _update
        )
        update {stage.name} s set {", ".join(values)}
        from (select _update, coalesce(items, '[]') as items from updates left join standing using (_update)) as whole
        where s.{ROW} = whole._update
    """)
