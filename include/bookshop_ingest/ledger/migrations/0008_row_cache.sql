-- Hashes of rows that a table is known to hold, which spare its next list the rows that have not changed.
-- It is only a cache, so it is not logged, and it may be emptied at any time.
create unlogged table bookshop_meta.row_cache (
    table_id     integer not null,
    position     integer not null,
    -- The table's definition and the columns that were hashed, and those of them that the list had.
    subject      text not null,
    columns      text[] not null,
    -- The table's rows, how many of them this row's own transaction wrote, and the sum of the others' `xmin`.
    rows         bigint not null,
    own_rows     bigint not null,
    other_writers bigint not null,
    hashes       bytea not null,
    primary key (table_id, position)
);

alter table bookshop_meta.row_cache alter hashes set storage external;
