-- For a table whose rows' states are kept: where that is, and what was last seen of the table.
alter table bookshop_meta.tables add row_history jsonb;

-- In such a table, when a load's changes count from, unless their versions say.
alter table bookshop_meta.loads add valid_from timestamptz;

create or replace view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;

-- What must never load again. Each erasure also has a row in `loads`.
create table bookshop_meta.erasures (
    load_id      bigint primary key,
    table_id     integer not null,
    column_name  text not null,
    -- The columns that the keys were of.
    key          text[] not null,
    -- All of a table's erasures share one, so that a row is hashed only once.
    salt         text not null,
    value_hash   text not null,
    key_hashes   text[] not null,
    -- How many rows it took from each load, by the load's id.
    rows_by_load jsonb not null
);

create index erasures_by_table on bookshop_meta.erasures (table_id);
