create schema if not exists raw;

create table if not exists raw.stores (
    store      text primary key,
    region     text not null,
    opened_on  date not null,
    floor_area numeric(6, 1),
    updated_at timestamptz not null,
    _load_id   bigint
);
