"""Migrating takes longer than most tests do, so an emptied ledger is kept under another name for the next test."""

from bookshop_ingest.ledger import schema

# Any DDL on the ledger, and any edit of its list of migrations, changes this.
_DEFINITION = """
    select md5(string_agg(version, ',' order by version)) from (
        select unnest(
            array[c.xmin::text]
            || array(select xmin::text from pg_attribute where attrelid = c.oid)
            || array(select xmin::text from pg_trigger where tgrelid = c.oid)
        )
        from pg_class c where relnamespace = to_regnamespace('bookshop_meta')
        union all select xmin::text from bookshop_meta.migrations
    ) as versions (version)
"""
_EMPTYING = """
    select format('with %s select; select %s', (
        select string_agg(format('%I as (delete from %s)', relname || '_gone', oid::regclass), ', ') from pg_class
        where relnamespace = 'bookshop_meta'::regnamespace and relkind = 'r' and relname <> 'migrations'
    ), (
        select string_agg(format('setval(%s, 1, false)', oid), ', ') from pg_class
        where relnamespace = 'bookshop_meta'::regnamespace and relkind = 'S'
    ))
"""
_as_migrated = set()


def put_aside(connection):
    """Only a ledger that is still defined as its migrations left it is kept."""
    may_be_kept = "to_regclass('bookshop_meta.migrations') is not null and to_regnamespace('spare_ledger') is null"
    if _one(connection, f"select {may_be_kept}") and _one(connection, _DEFINITION) in _as_migrated:
        connection.execute(f"{_one(connection, _EMPTYING)}; alter schema bookshop_meta rename to spare_ledger")


def ensure_ledger(connection):
    if _one(connection, "select to_regnamespace('bookshop_meta') is not null"):
        schema.upgrade_ledger(connection)
    elif _one(connection, "select to_regnamespace('spare_ledger') is not null"):
        connection.execute("alter schema spare_ledger rename to bookshop_meta")
    else:
        schema.upgrade_ledger(connection)
        _as_migrated.add(_one(connection, _DEFINITION))


def _one(connection, query):
    return connection.execute(query).fetchone()[0]
