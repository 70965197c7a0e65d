create schema if not exists raw;

create table if not exists raw.supplier_prices (
    isbn       bookshop_meta.isbn primary key,
    net_price  numeric(10, 2) not null,
    currency   char(3) not null,
    valid_from date not null,
    _load_id   bigint
);
