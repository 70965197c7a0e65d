"""What the ledger knows of a mirror's tables. Each is a feed of its own."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from psycopg.rows import class_row

from bookshop_ingest.common.mirror import MIRROR, Mirror
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.restore_check import THIS_LEDGER
from bookshop_ingest.postgres.connection import Connection


@dataclass(frozen=True)
class MirroredTable:
    """A table that a mirror has tried to load.

    :param source_table: its name at the source
    :param is_own: the table's last load is the mirror's, and no other table has taken its place since
    :param has_failed: its last run did not succeed
    """

    source_table: str
    name: str
    is_own: bool
    has_failed: bool


def tables_of(connection: Connection, mirror: Mirror, task: Task) -> dict[str, MirroredTable]:
    """A mirror's tables, by their names at the source. It stays the same mirror if its task gets another connection."""
    query = f"""
        select ident[2] as source_table, tables.name, run.outcome <> 'success' as has_failed,
               (load.etag = %(mirror)s and (ledger <> {THIS_LEDGER} or relation = to_regclass(tables.name)) and (
                   load.source = %(source)s || '.' || ident[2]
                   or (load.dag_id, load.task_id) = (%(dag_id)s, %(task_id)s)
               )) is true as is_own
        from bookshop_meta.feeds join bookshop_meta.tables using (table_id)
        cross join parse_ident(tables.name) as ident
        cross join lateral (
            select outcome, dag_id, task_id from bookshop_meta.feed_runs
            where feed_id = feeds.feed_id order by feed_run_id desc limit 1
        ) as run
        left join lateral (
            select etag, source, dag_id, task_id from bookshop_meta.live_loads
            where table_id = tables.table_id and outcome = 'success' order by load_id desc limit 1
        ) as load on true
        where selector = %(mirror)s and ident[1] = %(into)s and (
            location = %(source)s || '.' || ident[2] or (run.dag_id, run.task_id) = (%(dag_id)s, %(task_id)s)
        )
        order by feed_id
    """
    parameters = {"mirror": MIRROR, "source": mirror.source, "into": mirror.into, **asdict(task)}
    found = connection.cursor(row_factory=class_row(MirroredTable)).execute(query, parameters)
    return {each.source_table: each for each in found}


def is_mirrored(connection: Connection, load_id: int) -> bool:
    """Whether a load is a mirror's."""
    query = "select from bookshop_meta.loads where load_id = %s and etag = %s and delivery_id is null"
    return bool(connection.execute(query, [load_id, MIRROR]).fetchall())
