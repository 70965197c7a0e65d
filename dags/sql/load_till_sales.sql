create schema if not exists raw;

-- A till gives its lines no key, so each file replaces the rows of its days and stores.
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

create index if not exists till_sales_by_day on raw.till_sales (sold_on, store);
