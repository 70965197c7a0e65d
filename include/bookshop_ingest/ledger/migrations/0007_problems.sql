alter table bookshop_meta.loads
    -- The versions that a read asked for. `until` is exclusive, and null is no bound.
    add since      timestamptz,
    add until      timestamptz,
    -- Who last undid it, accepted it or set it aside.
    add decided_by text;

create or replace view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;

-- On a feed's last run in a DAG: Airflow no longer has the task.
alter table bookshop_meta.feed_runs add is_task_gone boolean not null default false;
