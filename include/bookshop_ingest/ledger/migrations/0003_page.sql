-- Where a few of the rows that a load inserted lie, so that the page can show them without a scan.
alter table bookshop_meta.loads add places tid[];

-- The page shows each reader the runs of their own DAGs, so it needs each DAG's last run of a feed.
drop index bookshop_meta.feed_runs_by_feed;
create index feed_runs_by_feed on bookshop_meta.feed_runs (feed_id, coalesce(dag_id, ''), feed_run_id);
create index feed_runs_by_schedule on bookshop_meta.feed_runs (dag_id, task_id, map_index, feed_run_id);
create index loads_by_feed on bookshop_meta.loads (feed_id, coalesce(dag_id, ''), load_id);

-- A value as the search compares it, so that 978-0-306 finds 9780306406157.
create function bookshop_meta.searchable(value text) returns text language sql immutable parallel safe
    as $$ select lower(translate(left(value, 100), '- ', '')) $$;

create index rejects_by_value on bookshop_meta.rejects ((bookshop_meta.searchable(value)) collate "C");
create index rejects_by_key on bookshop_meta.rejects ((bookshop_meta.searchable(identity[1])) collate "C");

-- Loads whose rejects still matter. The page counts their open ones from the index alone.
create view bookshop_meta.loads_with_standing_rejects as
select loads.load_id, loads.feed_id, loads.table_id, dag_id
from bookshop_meta.live_loads as loads left join bookshop_meta.deliveries as delivery using (delivery_id)
where has_rejects and (
    delivery_id is null or (state in ('loaded', 'doubted') and delivery.load_id = coalesce(retry_of, loads.load_id))
);

create or replace view bookshop_meta.open_rejects as
select feed_id, table_id, rejects.*
from bookshop_meta.loads_with_standing_rejects as loads join bookshop_meta.rejects using (load_id)
where closed_by is null;

create index rejects_open on bookshop_meta.rejects (load_id) where closed_by is null;
