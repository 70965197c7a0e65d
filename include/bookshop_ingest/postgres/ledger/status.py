"""How each feed stands."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from psycopg.rows import class_row

from bookshop_ingest.postgres.database import Connection


@dataclass(frozen=True)
class FeedStatus:
    """
    :param state: ok, running, refused, failed or silent
    :param load_id: that of its last load
    """

    table: str
    source: str
    state: str
    last_arrival_at: datetime | None
    load_id: int | None
    open_rejects: int
    error: str | None

    @property
    def needs_attention(self) -> bool:
        return self.state not in ("ok", "running")


def of_feeds(connection: Connection) -> list[FeedStatus]:
    query = """
        select name as "table", run.source, last_arrival_at,
               case when now() - coalesce(last_arrival_at, first_run_at) > expect_every then 'silent'
                    when run.outcome = 'success' then 'ok' else run.outcome end as state,
               (select max(load_id) from bookshop_meta.loads
                where table_id = feeds.table_id and feed_id = feeds.feed_id) as load_id,
               (select count(*) from bookshop_meta.open_rejects where feed_id = feeds.feed_id) as open_rejects,
               split_part(run.error, E'\\n', 1) as error
        from bookshop_meta.feeds join bookshop_meta.tables using (table_id), lateral (
            select * from bookshop_meta.feed_runs where feed_id = feeds.feed_id order by feed_run_id desc limit 1
        ) as run
        -- A task whose prefix or pattern was corrected has left its old feed behind.
        where not exists (
            select from bookshop_meta.feed_runs as later
            where (later.dag_id, later.task_id, later.map_index) = (run.dag_id, run.task_id, run.map_index)
              and later.feed_run_id > run.feed_run_id
              and later.feed_id in (select feed_id from bookshop_meta.feeds as own where own.table_id = feeds.table_id)
        )
        order by 1, 2
    """
    return connection.cursor(row_factory=class_row(FeedStatus)).execute(query).fetchall()
