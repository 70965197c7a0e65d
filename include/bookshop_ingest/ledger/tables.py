"""The tables that the ledger knows, each by an id that outlives its name."""

from __future__ import annotations

from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.restore_check import THIS_LEDGER, RestoreCheck
from bookshop_ingest.postgres.catalogue import is_empty
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import locked_transaction
from bookshop_ingest.postgres.identifiers import spellings


def identify(connection: Connection, table: Table, *, is_new: bool = False) -> int:
    """The table's id. A renamed table keeps its own, and one made anew under a known name inherits it.

    :param is_new: the table has just been made, so any rows in it are its file's seeds
    """
    same_relation = f"select table_id, name from bookshop_meta.tables where relation = %s and ledger = {THIS_LEDGER}"
    known = connection.execute(same_relation, [table.oid]).fetchone()
    if known and known[1] == table.name:
        return int(known[0])
    with locked_transaction(connection, table.name):
        if known := connection.execute(same_relation, [table.oid]).fetchone():
            _rename(connection, known[0], known[1], table.name)
            return int(known[0])
        # If the old table lives on under another name and this one is empty, the history goes with the rows.
        namesake = connection.execute(
            f"""
            select table_id from bookshop_meta.tables
            where name = %s
              and (%s and ledger = {THIS_LEDGER} and exists (select from pg_class where oid = relation)) is not true
            order by table_id desc limit 1
            """,
            [table.name, is_new or is_empty(connection, table)],
        ).fetchone()
        table_id = int(namesake[0]) if namesake else _add(connection, table.name)
        connection.execute(
            f"""
            update bookshop_meta.tables
            set relation = %s, ledger = coalesce(ledger, {THIS_LEDGER}), sign_places = '{{}}' where table_id = %s
            """,
            [table.oid, table_id],
        )
        return table_id


def identify_by_name(connection: Connection, written_name: str) -> int:
    """An id for a table that could not be found or made, under which its feed's failure is recorded."""
    *schema, name = spellings(written_name)[-1]
    [(qualified, table_id)] = connection.execute(
        """
        select qualified, (select max(table_id) from bookshop_meta.tables where name = qualified)
        from format('%%I.%%I', coalesce(%s, current_schema(), 'public'), %s::text) as qualified
        """,
        [schema[0] if schema else None, name],
    )
    return int(table_id or _add(connection, qualified))


def existing(connection: Connection) -> list[str]:
    """The present names of the known tables that still exist, some of which may have been renamed since they loaded."""
    query = f"""
        select distinct format('%I.%I', nspname, relname) from bookshop_meta.tables
        join pg_class on pg_class.oid = to_regclass(name) or (pg_class.oid = relation and ledger = {THIS_LEDGER})
        join pg_namespace on pg_namespace.oid = relnamespace
        where relkind in ('r', 'p') and relation is not null order by 1
    """
    return [name for (name,) in connection.queue(query).rows]


def histories_and_ledger(connection: Connection) -> list[str]:
    """The names of the tables that Bookshop keeps for itself."""
    query = """
        select row_history ->> 'name' from bookshop_meta.tables where to_regclass(row_history ->> 'name') is not null
        union select format('%I.%I', schemaname, tablename) from pg_tables where schemaname = 'bookshop_meta'
        order by 1
    """
    return [name for (name,) in connection.queue(query).rows]


def _add(connection: Connection, name: str) -> int:
    [(table_id,)] = connection.execute("insert into bookshop_meta.tables (name) values (%s) returning table_id", [name])
    return int(table_id)


def _rename(connection: Connection, table_id: int, old_name: str, name: str) -> None:
    if old_name == name:
        return
    parameters = {"id": table_id, "name": name}
    own_status = "last_load_id in (select load_id from bookshop_meta.loads where table_id = %(id)s)"
    for statement in (
        "update bookshop_meta.tables set name = %(name)s where table_id = %(id)s",
        "update bookshop_meta.loads set table_name = %(name)s where table_id = %(id)s",
        "delete from bookshop_meta.table_status where table_name = %(name)s",
        f"update bookshop_meta.table_status set table_name = %(name)s where {own_status}",
    ):
        connection.execute(statement, parameters)


def start_over(restore_check: RestoreCheck) -> None:
    """Record that the table was emptied or made anew, so nothing counts as loaded. Deliveries keep their order."""
    loads.void(restore_check.connection, restore_check.table_id, None)
    restore_check.connection.queue(
        f"update bookshop_meta.deliveries set due = null where table_id = {restore_check.table_id} and due is not null"
    )
    restore_check.note_emptied()
    restore_check.touch()
