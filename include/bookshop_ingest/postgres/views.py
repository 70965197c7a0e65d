"""Views stand in the way of a change of type, so they are dropped and made again."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from bookshop_ingest.postgres.connection import Connection


class ForeignView(Exception):
    """A view that the loader does not own, or one that holds rows. The message is its name."""


_VIEWS_ON_COLUMNS = """
with recursive above (view, depth) as (
    select ev_class, 1 from pg_depend join pg_rewrite on pg_rewrite.oid = objid and classid = 'pg_rewrite'::regclass
    join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
    where refobjid = %s::text::regclass and attname = any(%s)
    union
    select ev_class, depth + 1 from above join pg_depend on refobjid = view
    join pg_rewrite on pg_rewrite.oid = objid and classid = 'pg_rewrite'::regclass where ev_class <> view
)
select view::regclass::text, relkind = 'v' and pg_has_role(relowner, 'usage') and not relhastriggers,
       array[
           format('create view %%s %%s as %%s', view::regclass,
                  'with (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(view)),
           format('alter view %%s owner to %%s', view::regclass, relowner::regrole),
           format('comment on view %%s is %%L', view::regclass, obj_description(view, 'pg_class'))
       ] || array(
           select format(
               'grant %%s %%s on %%s to %%s %%s', privilege_type, '(' || quote_ident(name) || ')', view::regclass,
               case grantee when 0 then 'public' else grantee::regrole::text end,
               case when is_grantable then 'with grant option' end
           )
           from (select null::name, relacl union all select attname, attacl from pg_attribute where attrelid = view)
                as acl (name, items),
                aclexplode(items)
       )
from (select view, max(depth) as depth from above group by view) as views join pg_class on pg_class.oid = view
order by depth
"""


@contextmanager
def dropped_meanwhile(connection: Connection, table: str, columns: Collection[str]) -> Iterator[list[str]]:
    """Drop the views that depend on these columns, yield their names, and make them again afterwards."""
    views = connection.execute(_VIEWS_ON_COLUMNS, [table, list(columns)]).fetchall()
    if foreign := [name for name, is_own, _ in views if not is_own]:
        raise ForeignView(foreign[0])
    for name, _, _ in reversed(views):
        connection.execute(f"drop view {name}".encode())
    yield [name for name, _, _ in views]
    for _, _, statements in views:
        for statement in statements:
            connection.execute(statement.encode())
