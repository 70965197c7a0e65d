-- What a feed declares to be about a person: for each field, its child table if it has one, its column and its path.
alter table bookshop_meta.feeds add personal jsonb not null default '[]';

alter table bookshop_meta.erasures
    -- It holds for any table of this name too.
    add table_name   text,
    -- A person's erasure has a row for each table that held the value, and all name the first one's load.
    add erasure_id   bigint,
    -- The fields that it blanked. With none, it deleted whole rows.
    add personal     jsonb not null default '[]',
    -- Of each blanked cell, together with its row's key.
    add cell_hashes  text[] not null default '{}',
    -- A person's erasure has no column, and holds for every table with personal fields.
    alter column_name drop not null,
    -- One that was undone has no hashes.
    alter value_hash drop not null;

update bookshop_meta.erasures as erasure
set erasure_id = load_id, table_name = (select name from bookshop_meta.tables where table_id = erasure.table_id);
