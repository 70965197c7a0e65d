create schema if not exists raw;

create table if not exists raw.customers (
    id         bigint primary key,
    country    text not null,
    updated_at timestamptz not null,
    _load_id   bigint
);
