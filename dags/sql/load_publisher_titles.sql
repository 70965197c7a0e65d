create schema if not exists raw;

-- The names are those of an ONIX product's fields. A product that the publisher withdraws gets `_deleted_at`.
create table if not exists raw.publisher_titles (
    isbn         bookshop_meta.isbn primary key,
    title        text not null,
    author       text,
    publisher    text,
    published_on date,
    availability text,
    prices       jsonb,
    _deleted_at  timestamptz,
    _load_id     bigint
);
