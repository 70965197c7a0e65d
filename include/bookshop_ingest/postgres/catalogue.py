"""Reading a table's contract from the catalogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import Column, ColumnType, Constraint, Table
from bookshop_ingest.postgres.connection import Connection, Queued
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.postgres.row_security import MAY_HIDE_ROWS


def fingerprint_of(relation: str) -> str:
    """SQL for a text that changes with a table's columns, defaults, constraints, triggers or policies."""
    owners = {
        "pg_attribute": "attrelid",
        "pg_attrdef": "adrelid",
        "pg_constraint": "conrelid",
        "pg_trigger": "tgrelid",
        "pg_policy": "polrelid",
    }
    versions = ", ".join(
        f"array(select xmin::text from {catalogue} where {owner} = {relation} order by 1)"
        for catalogue, owner in owners.items()
    )
    return f"md5(concat({relation}, row_security_active({relation}::oid), {versions}))"


_FIND = f"""
select c.oid, format('%%I.%%I', n.nspname, c.relname) as name, c.relkind, c.relrowsecurity,
       {fingerprint_of("c.oid")} as fingerprint,
       exists (
           select from pg_trigger
           where not tgisinternal and (tgrelid = c.oid or tgrelid in (select relid from pg_partition_tree(c.oid)))
       ) as has_triggers,
       exists (select from pg_constraint where condeferrable) as may_defer_checks,
       {MAY_HIDE_ROWS} as may_hide_rows
from unnest(%s::text[]) with ordinality as sought (name, preference)
join pg_class c on c.oid = to_regclass(sought.name)
join pg_namespace n on n.oid = c.relnamespace
order by preference limit 1
"""

_COLUMNS = r"""
select a.attname as name, a.atttypid as type, a.atttypmod as modifier, a.attnotnull as not_null,
       a.attidentity as identity, a.attgenerated <> '' as generated,
       (select oid::regcollation::text from pg_collation where oid = a.attcollation and not collisdeterministic)
           as loose_collation,
       case a.attidentity when '' then pg_get_expr(expression, a.attrelid)
            else format('nextval(%%L)', pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)) end as default,
       -- Constant: the parse tree reads no clock or sequence, and calls only immutable functions.
       expression::text !~ 'SQLVALUEFUNCTION|NEXTVALUEEXPR' and not exists (
           select from regexp_matches(expression::text, ':(?:op)?funcid (\d+)', 'g') as called (ids)
           join pg_proc on pg_proc.oid = ids[1]::oid
           where provolatile <> 'i'
       ) as is_constant
from pg_attribute a
join pg_type t on t.oid = a.atttypid
left join pg_attrdef d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
cross join lateral (select coalesce(d.adbin, t.typdefaultbin) as expression) as e
where a.attrelid = %s and a.attnum > 0 and not a.attisdropped
order by a.attnum
"""

# Each type with what lies beneath it: a domain's base, or an array's element.
_TYPES = """
with recursive used (oid, modifier) as (
    select atttypid, atttypmod from pg_attribute where attrelid = %s and attnum > 0
    union
    select case typtype when 'd' then typbasetype else typelem end,
           case typtype when 'd' then typtypmod else modifier end
    from used join pg_type using (oid)
    where typtype = 'd' or typcategory = 'A'
)
select oid, modifier, typname as name, typnamespace::regnamespace::text as schema, typtype as kind,
       typcategory as category, typbasetype as base, typtypmod as base_modifier, typelem as element,
       typnotnull as not_null, format_type(oid, modifier) as sql, format_type(oid, -1) as bare_sql,
       array(select enumlabel::text from pg_enum where enumtypid = t.oid order by enumsortorder) as labels,
       array(select pg_get_expr(conbin, 0) from pg_constraint
             where contypid = t.oid and contype = 'c') as checks
from used join pg_type t using (oid)
"""

_CONSTRAINTS = """
select contype as kind, pg_get_expr(conbin, conrelid) as condition,
       array(select attname::text from unnest(conkey) with ordinality as k (number, place)
             join pg_attribute on (attrelid, attnum) = (conrelid, number) order by place) as columns
from pg_constraint where conrelid = %s and contype in ('p', 'c') order by conname
"""


def find_table(connection: Connection, name: str) -> Any | None:
    """The catalogue's row for a name as a user wrote it."""
    found = connection.queue(_FIND, [[quote(*parts) for parts in spellings(name)]])
    return next(iter(_with_attributes(found)), None)


def _with_attributes(query: Queued) -> list[Any]:
    return [SimpleNamespace(**record) for record in query.records]


def read_table(connection: Connection, name: str, *, writable: bool = True) -> Table:
    """Read a table's columns, key and checks from the catalogue.

    :param writable: false to take a view too, and to leave defaults unevaluated
    """
    found = find_table(connection, name)
    if found is None:
        raise Refusal(f"The table {name} does not exist; create it, or give table= a .sql file that does")
    if found.relkind not in ("rp" if writable else "rpvmf"):
        raise Refusal(f"{found.name} is not a table that can be written; name the table beneath it")
    # All are queued before any is read, so that they take one round trip.
    queries = [connection.queue(query, [found.oid]) for query in (_TYPES, _CONSTRAINTS, _COLUMNS)]
    used_types, constraints, stored_columns = map(_with_attributes, queries)
    types = {(row.oid, row.modifier): row for row in used_types}
    checks = [Constraint(row.condition, row.columns) for row in constraints if row.kind == "c"]
    key: Sequence[str] = next((row.columns for row in constraints if row.kind == "p"), [])

    columns = {}
    for row in stored_columns:
        kind, domains = _resolve(types, row.type, row.modifier)
        own_domains = [domain for domain in domains if domain.schema != "bookshop_meta"]
        checks += [Constraint(sql, [row.name], True) for domain in own_domains for sql in domain.checks]
        column = Column(
            name=row.name,
            type=kind,
            not_null=row.not_null or any(domain.not_null for domain in domains),
            default=row.default,
            constant=None,
            fills_itself=bool(row.default),
            # PostgreSQL lets such an identity be inserted but never updated, which suits only a key.
            generated=row.generated or (row.identity == "a" and row.name not in key),
            is_identity=bool(row.identity),
            loose_collation=row.loose_collation,
        )
        if writable and row.is_constant and not column.generated:
            [(constant,)] = connection.execute(f"select ({row.default})::{kind.sql}::text".encode())
            is_special = kind.name not in ("text", "varchar") and str(constant).lstrip("-").lower() in (
                "infinity",
                "nan",
            )
            column = replace(column, constant=None if is_special else constant, fills_itself=constant is not None)
        columns[row.name] = column
    return Table(
        name=found.name,
        oid=found.oid,
        fingerprint=found.fingerprint,
        columns=columns,
        key=key,
        checks=checks,
        has_row_security=found.relrowsecurity,
        may_hide_rows=bool(found.may_hide_rows),
        has_triggers=found.has_triggers,
        is_partitioned=found.relkind == "p",
        may_defer_checks=found.may_defer_checks,
    )


def _resolve(types: Mapping[tuple[int, int], Any], oid: int, modifier: int) -> tuple[ColumnType, list[Any]]:
    """The base type, and the domains above it."""
    row = types[oid, modifier]
    if row.kind == "d":
        base, domains = _resolve(types, row.base, row.base_modifier)
        is_isbn = (row.schema, row.name) == ("bookshop_meta", "isbn")
        return replace(base, name="isbn") if is_isbn else base, [row, *domains]
    kind = ColumnType(row.name if row.schema == "pg_catalog" else "other", modifier, row.sql, row.bare_sql)
    if row.category == "A":
        return replace(kind, name="array", element=_resolve(types, row.element, modifier)[0]), []
    if row.kind == "e":
        return replace(kind, name="enum", labels=row.labels), []
    return replace(kind, name="citext") if row.name == "citext" else kind, []


def is_empty(connection: Connection, table: Table) -> bool:
    return not connection.execute(f"select from {table.name} limit 1".encode()).fetchall()


def hold_definition(connection: Connection, table: Table) -> None:
    """Keep the table from being altered or emptied until the transaction ends. Readers and writers go on."""
    connection.queue(f"lock table {table.name} in row exclusive mode")


def _foreign_keys(connection: Connection, parent: Table, condition: str) -> list[tuple[str, dict[str, str]]]:
    """The tables that refer to this one, each with the parent's column for each column of its foreign key."""
    return connection.execute(
        f"""
        select format('%%I.%%I', nspname, relname), json_object_agg(own.attname, theirs.attname) from pg_constraint
        join pg_class on pg_class.oid = conrelid join pg_namespace on pg_namespace.oid = relnamespace
        cross join unnest(conkey, confkey) as pair (own, theirs)
        join pg_attribute as own on (own.attrelid, own.attnum) = (conrelid, pair.own)
        join pg_attribute as theirs on (theirs.attrelid, theirs.attnum) = (confrelid, pair.theirs)
        where contype = 'f' and confrelid = %s and {condition} group by pg_constraint.oid, 1
        """.encode(),
        [parent.oid],
    ).fetchall()


def cascading_keys(connection: Connection, parent: Table) -> list[tuple[str, dict[str, str]]]:
    """The foreign keys by which deleting a row deletes or changes others."""
    return _foreign_keys(connection, parent, "confdeltype in ('c', 'n', 'd')")


def foreign_key(connection: Connection, child: Table, parent: Table) -> dict[str, str]:
    """For each column by which a child names its parent's key, the parent's column."""
    found = _foreign_keys(connection, parent, f"conrelid = {child.oid}")
    links = [link for _, link in found if set(link.values()) == set(parent.key)]
    if len(links) != 1 or child.oid == parent.oid:
        raise Refusal(
            f"{child.name} needs exactly one foreign key to the primary key of {parent.name}, which says whose "
            f"children its rows are; add one, as in `parent_id bigint not null references {parent.name}`"
        )
    return links[0]


def estimated_rows(connection: Connection, table: Table) -> int:
    """The table's rows as of its last vacuum. If it has had none, each page counts as one row."""
    [(rows,)] = connection.queue(f"""
        select sum(case when reltuples < 0 then pg_relation_size(oid) / 8192 else reltuples end) from pg_class
        where relkind = 'r' and (oid = {table.oid} or oid in (select relid from pg_partition_tree({table.oid})))
    """).rows
    return int(rows or 0)


def has_changeable_checks(connection: Connection, table: Table) -> bool:
    """Whether a row that passes the table's checks today may fail them tomorrow, as one on `current_date` may."""
    query = f"""
        select from pg_constraint
        where (conrelid = {table.oid} or contypid in (select atttypid from pg_attribute where attrelid = {table.oid}))
          and (conbin::text ~ 'SQLVALUEFUNCTION' or exists (
              select from regexp_matches(conbin::text, 'funcid (\\d+)', 'g') as called (ids)
              join pg_proc on pg_proc.oid = ids[1]::oid where provolatile <> 'i'
          ))
    """
    return bool(connection.queue(query).count)
