"""ONIX 3.1 can update some of a product's markets. Here such an update becomes the product's whole list of prices.

In the stage, it is an object with the `markets` that it replaces and their `prices`, where a whole list is an array.
"""

from __future__ import annotations

from bookshop_ingest.contract.table import Column
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage, equal_in, names_of


def complete_prices(stage: Stage, prices: Column, availability: Column | None) -> None:
    """Turn each staged update of some markets into the product's whole list of prices.

    A price stands unless a later record, up to the update itself, replaces its market or the whole list.
    """
    column, key = quote(prices.name), [*stage.key] or [ROW]
    is_update = f"jsonb_typeof(s.{column}::jsonb) = 'object'"
    has_list = (
        f"({stage.is_gone} or not s.{stage.lacking_flags[prices.name]})"
        if prices.name in stage.lacking_flags
        else "true"
    )
    stored = f"""
        union all select {names_of(key, "t")}, 0, t.{column}::jsonb, null from {stage.table.name} t
        where ({names_of(key, "t")}) in (select {names_of(key, "s")} from updates s) and {stage.is_live}
    """
    replacing = f"""
        select from lists later where {equal_in(key, "later", "l")} and later._list > l._list and later._list <= _update
    """
    values = [f"{column} = whole.prices"]
    if availability:
        first = f"(whole.prices -> 0 ->> 'availability')::{availability.type.sql}"
        values.append(f"{quote(availability.name)} = coalesce({first}, s.{quote(availability.name)})")
    stage.run(f"""
        with updates as (select {names_of(key, "s")}, s.{ROW} as _update from {stage.name} s where {is_update}),
        lists as (
            select {names_of(key, "s")}, s.{ROW} as _list,
                   coalesce(s.{column}::jsonb -> 'prices', s.{column}::jsonb) as _prices,
                   s.{column}::jsonb -> 'markets' as _markets
            from {stage.name} s
            where {has_list} and s.{ROW} > 0 and ({names_of(key, "s")}) in (select {names_of(key, "s")} from updates s)
            {stored if stage.key else ""}
        ),
        offers as (
            select u.*, _list, _price, _place,
                   min(array[_list, _place]) over (partition by _update, _price -> 'market') as _place_of_market
            from updates u join lists l on {equal_in(key, "u", "l")} and _list <= _update,
                 jsonb_path_query(_prices, 'strict $[*]', silent => true) with ordinality as each (_price, _place)
            where not exists ({replacing} and later._markets is null)
        ),
        standing as (
            select _update, jsonb_agg(_price order by _place_of_market, _list, _place) as prices from offers l
            where not exists ({replacing} and later._markets ? (_price ->> 'market'))
            group by _update
        )
        update {stage.name} s set {", ".join(values)}
        from (select _update, coalesce(prices, '[]') as prices from updates left join standing using (_update)) as whole
        where s.{ROW} = whole._update
    """)
