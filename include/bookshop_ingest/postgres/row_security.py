"""Whether a table's policies may hide rows, which matters both to a load and to a read of a source."""

# This is SQL about the row `c` of pg_class. It is false only if the policies plainly show the current role every row.
MAY_HIDE_ROWS = """
row_security_active(c.oid) and (
    select bool_or(polpermissive and shows_all) is not true or bool_or(not polpermissive and not shows_all)
    from pg_policy, lateral (select pg_get_expr(polqual, polrelid) = 'true' as shows_all) as policy
    where polrelid = c.oid and polcmd in ('*', 'r')
      and exists (select from unnest(polroles) as role where role = 0 or pg_has_role(role, 'usage'))
)
"""
