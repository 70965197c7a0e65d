"""The tables that the ledger knows, each by an id that outlives its name."""

from __future__ import annotations

from bookshop_ingest.contract.table import Table
from bookshop_ingest.postgres.catalogue import THIS_LEDGER, is_empty
from bookshop_ingest.postgres.database import Connection, locked_transaction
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


def forget_loads(connection: Connection, table_id: int) -> None:
    """The table was emptied or made anew, so nothing counts as loaded. Deliveries keep their ages."""
    connection.execute(
        """
        with voided as (
            update bookshop_meta.live_loads set voided = true where table_id = %(id)s returning load_id
        ),
        forgotten as (
            update bookshop_meta.deliveries set state = 'forgotten'
            where table_id = %(id)s and state not in ('forgotten', 'replaced', 'undone')
        )
        update bookshop_meta.tables
        set other_rows = 0, unknown_before = null, sign_places = '{}', sign_writers = '{}',
            reset_at = coalesce((select max(load_id) from voided), reset_at)
        where table_id = %(id)s
        """,
        {"id": table_id},
    )


def mark_lost(connection: Connection, table_id: int, lost: list[int], void: list[int], doubted: list[int]) -> None:
    """Have loads done again.

    :param lost: those whose rows are gone
    :param void: those that wrote nothing, on top of rows that are gone
    :param doubted: those whose rows may be gone
    """
    connection.execute(
        """
        with voided as (
            update bookshop_meta.loads set voided = true where load_id = any(%(lost)s::bigint[] || %(void)s::bigint[])
        ),
        again as (
            update bookshop_meta.deliveries as delivery
            set state = case
                when load_id = any(%(lost)s) then 'due'
                -- A delivery that was only being loaded again still has the rows of its first load.
                when load_id = any(%(void)s) and not exists (
                    select from bookshop_meta.live_loads
                    where delivery_id = delivery.delivery_id and load_id <> all(%(lost)s || %(void)s)
                ) then 'forgotten'
                else 'doubted'
            end
            where table_id = %(id)s and state in ('loaded', 'doubted')
              and load_id = any(%(lost)s || %(void)s || %(doubted)s::bigint[])
        )
        update bookshop_meta.tables set reset_at = (select max(load_id) from bookshop_meta.loads)
        where table_id = %(id)s and cardinality(%(lost)s) > 0
        """,
        {"id": table_id, "lost": lost, "void": void, "doubted": doubted},
    )


def note_count(connection: Connection, table_id: int, other_rows: int, *, has_unknown_rows: bool) -> None:
    """Keep what a count of the table's rows has shown."""
    connection.execute(
        f"""
        update bookshop_meta.tables
        set other_rows = %s, ledger = {THIS_LEDGER}, unknown_before = case when %s then now() else unknown_before end
        where table_id = %s
        """,
        [other_rows, has_unknown_rows, table_id],
    )
