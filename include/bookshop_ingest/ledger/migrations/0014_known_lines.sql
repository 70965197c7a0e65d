-- The cache now has hashes of lines as their source spelt them, and not of their values.
truncate bookshop_meta.row_cache;

alter table bookshop_meta.row_cache
    -- How the list wrote its numbers and dates, and the notes that its cells gave rise to.
    add lessons jsonb not null,
    -- For each line in `hashes`, the hash of its key.
    add key_hashes bytea not null;

alter table bookshop_meta.row_cache alter key_hashes set storage external;
