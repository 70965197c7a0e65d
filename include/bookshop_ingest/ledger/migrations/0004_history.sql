-- From this version on, what is loaded is a query on the loads, and all history belongs to the table.

alter table bookshop_meta.loads
    -- How its rows met the table: append, merge, replace_by, snapshot or undo. Earlier versions did not record that.
    add mode       text,
    add replace_by text[],
    -- The deliveries that it corrected.
    add replaces   bigint[],
    -- How many rows its guard had in question, which is all that an acceptance covers.
    add extent     bigint;

alter table bookshop_meta.deliveries
    -- The date that a pattern's {name} gave it. Without one, its date is read from its name.
    add declared_date  date,
    -- The delivery that its name held before, and whether the name held only a copy of that.
    add follows        bigint,
    add follows_a_copy boolean not null default false,
    -- Why it must load again: its rows were lost, an undo has put back some of them, or a child table lacks them.
    add due            text check (due in ('lost', 'undo', 'children'));

-- For telling a resend: a digest of a part's rows in any order, and the smallest of their hashes.
alter table bookshop_meta.parts add row_digest bigint, add sample bigint[] not null default '{}';

-- Hashes of the keys or the periods that a load had, by which a late delivery gives way to it.
create table bookshop_meta.traces (
    id       bigint generated always as identity primary key,
    table_id integer not null,
    load_id  bigint not null,
    -- The columns that were hashed, with their kinds of type.
    subject  text not null,
    hashes   bytea not null
);

alter table bookshop_meta.traces alter hashes set storage external;
create index traces_by_load on bookshop_meta.traces (table_id, load_id);

-- Beside each kept row: the transaction that had written it, and what an update made of it.
alter table bookshop_meta.kept_rows add writers text[], add afters json;
alter table bookshop_meta.kept_rows alter afters set storage external;

-- The row that the table had for a reject's key when it was rejected.
alter table bookshop_meta.rejects add stored jsonb;

alter table bookshop_meta.tables
    drop other_rows,
    -- Null until the table is first looked at, and empty if it was left with no rows.
    alter sign_writers drop not null,
    alter sign_writers drop default,
    -- Rises whenever its history may have changed, so that a run knows when to plan again.
    add revision     bigint not null default 0,
    -- What a scan must find: a row of this load, one of these hashes, and none of those.
    add last_load_id bigint,
    add present      jsonb,
    add absent       jsonb,
    -- The ids that its rows may name though they are of no standing load. Null takes whichever are there.
    add foreign_ids  bigint[] default '{}';

alter table bookshop_meta.feeds drop children;
drop table bookshop_meta.reloaded_keys;

-- Cell values belong in rejects and kept rows alone. The errors that are stored keep theirs until they expire.

update bookshop_meta.loads set bookmark = bookmark - 'newest_key' - 'recent_keys' where bookmark is not null;
drop index bookshop_meta.loads_with_values;
create index loads_with_values on bookshop_meta.loads (finished_at) where strpos(error, E'\n') > 0;

-- What the table check has to go by.

update bookshop_meta.loads
set witness = jsonb_build_object(
    'columns', jsonb_path_query_array(witness, '$.types[*][0]'),
    'hashes', witness -> 'hashes',
    'is_conclusive', (witness ->> 'is_conclusive')::boolean or not (witness ->> 'is_keyed')::boolean
)
where witness is not null;

update bookshop_meta.tables as known
set sign_writers = nullif(sign_writers, '{}'), foreign_ids = null, (last_load_id, present) = (
    select load_id, case when not exists (
        select from pg_attribute join pg_class on pg_class.oid = attrelid
        join pg_namespace on pg_namespace.oid = relnamespace
        where format('%I.%I', nspname, relname) = known.name and attname = '_load_id'
    ) then witness end
    from bookshop_meta.live_loads as loads
    where table_id = known.table_id and (witness is not null or (columns is null and inserted + updated > 0))
    order by load_id desc limit 1
);

-- The states of deliveries become facts about their loads.

update bookshop_meta.rejects
set closed_by = (select coalesce(max(later.load_id), own.load_id) from bookshop_meta.live_loads as later
                 where later.table_id = own.table_id and later.load_id > own.load_id)
from bookshop_meta.live_loads as own
where own.load_id = rejects.load_id and closed_by is null
  and own.load_id not in (select load_id from bookshop_meta.loads_with_standing_rejects);

update bookshop_meta.loads
set verdict = case state when 'undone' then 'set aside' else verdict end,
    voided = voided or state = 'doubted' or (state = 'passed' and outcome = 'skipped')
from bookshop_meta.deliveries as delivery
where delivery.delivery_id = loads.delivery_id and state in ('undone', 'doubted', 'passed');

update bookshop_meta.loads
set replaces = corrected.delivery_ids
from (
    select replaced_by, array_agg(delivery_id) as delivery_ids from bookshop_meta.deliveries
    where state = 'replaced' group by replaced_by
) as corrected
where corrected.replaced_by = loads.delivery_id;

update bookshop_meta.deliveries as delivery
set due = case state when 'due' then 'lost' end,
    digest = coalesce(digest, packed_digest),
    follows = (
        select max(earlier.delivery_id) from bookshop_meta.deliveries as earlier
        where earlier.replaced_by = coalesce(delivery.replaced_by, delivery.delivery_id)
          and earlier.delivery_id < delivery.delivery_id
    );

insert into bookshop_meta.parts (delivery_id, position, name, digest, is_distinct)
select delivery_id, 1, '', digest, true from bookshop_meta.deliveries
where selector is null and digest is not null
on conflict do nothing;

drop view bookshop_meta.open_rejects, bookshop_meta.loads_with_standing_rejects, bookshop_meta.live_loads;
drop index bookshop_meta.deliveries_by_digest, bookshop_meta.deliveries_by_file_name, bookshop_meta.deliveries_by_etag,
    bookshop_meta.deliveries_by_packed_digest, bookshop_meta.parts_by_digest, bookshop_meta.loads_with_verdicts,
    bookshop_meta.loads_with_rejects_by_feed;
alter table bookshop_meta.deliveries drop state, drop replaced_by, drop load_id, drop packed_digest;
alter table bookshop_meta.loads drop has_values;

create view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;

create view bookshop_meta.open_rejects as
select feed_id, table_id, rejects.*
from bookshop_meta.live_loads join bookshop_meta.rejects using (load_id)
where has_rejects and closed_by is null;

-- A decision belongs to a delivery, which a refused file did not have.

create temporary table decided on commit drop as
select nextval(pg_get_serial_sequence('bookshop_meta.deliveries', 'delivery_id')) as delivery_id, refusal.*,
       (select delivery_id from bookshop_meta.files
        where (table_id, name, selector) = (refusal.table_id, refusal.source, refusal.selector)) as follows
from (
    select distinct on (loads.table_id, source, selector)
           loads.table_id, feed_id, source, selector, etag, started_at, load_id
    from bookshop_meta.loads join bookshop_meta.feeds using (feed_id)
    where outcome = 'refused' and verdict in ('accepted', 'set aside') and etag is not null
    order by loads.table_id, source, selector, load_id desc
) as refusal
where not exists (
    select from bookshop_meta.live_loads as later
    where (later.table_id, later.source) = (refusal.table_id, refusal.source) and later.load_id > refusal.load_id
);

insert into bookshop_meta.deliveries (delivery_id, table_id, feed_id, arrived_at, name, selector, etag, follows)
select delivery_id, table_id, feed_id, started_at, source, selector, etag, follows from decided;

insert into bookshop_meta.files (table_id, name, selector, etag, delivery_id)
select table_id, source, selector, etag, delivery_id from decided
on conflict (table_id, name, selector) do update
set etag = excluded.etag, delivery_id = excluded.delivery_id, is_copy = false;

update bookshop_meta.loads set delivery_id = decided.delivery_id from decided
where (loads.table_id, loads.source, loads.etag, outcome) = (decided.table_id, decided.source, decided.etag, 'refused');

create index loads_with_verdicts on bookshop_meta.loads (table_id) where verdict is not null;
create index loads_with_rejects_by_feed on bookshop_meta.loads (feed_id) where has_rejects;
create index loads_with_rejects_by_table on bookshop_meta.loads (table_id) where has_rejects;
create index loads_to_prune on bookshop_meta.loads (finished_at) where has_rejects;
create index deliveries_due on bookshop_meta.deliveries (table_id) where due is not null;
