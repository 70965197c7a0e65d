create schema if not exists raw;

create table if not exists raw.returns (
    return_id   text primary key,
    order_id    text not null,
    region      text not null,
    return_date date not null,
    isbn        bookshop_meta.isbn not null,
    quantity    integer not null check (quantity > 0),
    refund      numeric(10, 2) not null,
    currency    char(3) not null,
    reason      text,
    updated_at  timestamptz not null,
    _extra      jsonb,
    _load_id    bigint
);
