-- An undo now reverts whole rows, and leaves nothing for the next run to mend.

alter table bookshop_meta.kept_rows drop afters;

-- A file that was still to mend an undo's rows loads again as a whole.
update bookshop_meta.deliveries set due = 'lost' where due = 'undo';
alter table bookshop_meta.deliveries drop constraint deliveries_due_check, add check (due in ('lost', 'children'));

alter table bookshop_meta.loads
    -- Some of its rows met those of a newer delivery or a higher version, so it may not have had its way with them.
    add gave_way            boolean not null default false,
    -- Its states in the table's history start at their versions, and not at `valid_from`.
    add is_dated_by_version boolean not null default false,
    -- It was refused before all its rows were read, so it may have more rejects than it found.
    add stopped_early       boolean not null default false,
    -- For a refusal about a changed table, what the check found. An answer holds only for the same findings.
    add findings            text[];

update bookshop_meta.loads set gave_way = true where superseded > 0;
update bookshop_meta.loads set stopped_early = true
where outcome = 'refused' and exists (select from unnest(notes) as note where note like 'Reading stopped%');

alter table bookshop_meta.loads rename comes_again to is_routine_run;
alter view bookshop_meta.live_loads rename comes_again to is_routine_run;
create or replace view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;

-- Below, what earlier versions did not record gets the value that it was taken to have.

-- An acceptance that had no extent covers any number of a file's rows, and no further read of an API.
update bookshop_meta.loads
set extent = case when delivery_id is null then 0 else 9223372036854775807 end,
    verdict = case when delivery_id is null and verdict = 'accepted' then 'used up' else verdict end
where guard is not null and extent is null;

-- A load that did not record its columns had a say in all of them.
update bookshop_meta.loads
set columns = array(
    select attname::text from bookshop_meta.tables as known
    join (pg_class join pg_namespace on pg_namespace.oid = relnamespace) on format('%I.%I', nspname, relname) = known.name
    join pg_attribute on attrelid = pg_class.oid
    where known.table_id = loads.table_id and attnum > 0 and not attisdropped and attname <> '_load_id'
)
where columns is null and outcome = 'success' and read > 0;

-- A table that was loaded before it had a sign gets one that cannot hold, so that its next run scans it.
update bookshop_meta.tables set sign_writers = coalesce(sign_writers, '{0}'), foreign_ids = '{}' where foreign_ids is null;
alter table bookshop_meta.tables alter foreign_ids set not null;

update bookshop_meta.loads
set bookmark = bookmark - 'is_doubted' || jsonb_build_object('needs_full_read', bookmark -> 'is_doubted')
where bookmark ? 'is_doubted';

update bookshop_meta.loads
set reading = jsonb_set(reading #- '{rules,updates_markets}', '{rules,list_updates}', case
    when (reading #>> '{rules,updates_markets}')::boolean
    then '{"field": "prices", "groups": "markets", "group": "market", "from_first_item": "availability"}'::jsonb
    else 'null'
end)
where reading -> 'rules' ? 'updates_markets';
