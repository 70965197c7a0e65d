create schema if not exists raw;

create table if not exists raw.orders (
    order_id     text primary key,
    region       text not null,
    order_date   date not null,
    customer_id  bigint,
    ship_name    text,
    ship_email   text,
    ship_address text,
    isbn         bookshop_meta.isbn not null,
    quantity     integer not null check (quantity > 0),
    unit_price   numeric(10, 2) not null,
    currency     char(3) not null,
    status       text not null,
    updated_at   timestamptz not null,
    _extra       jsonb,
    _load_id     bigint
);
