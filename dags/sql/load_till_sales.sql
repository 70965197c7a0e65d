create schema if not exists raw;

-- A till gives its lines no key, so each file is appended. `_load_id` lets a correction replace one.
create table if not exists raw.till_sales (
    sold_on    date not null,
    store      text not null,
    region     text not null,
    isbn       bookshop_meta.isbn not null,
    quantity   integer not null check (quantity > 0),
    unit_price numeric(10, 2) not null,
    currency   char(3) not null,
    _load_id   bigint
);
