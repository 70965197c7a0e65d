create schema if not exists raw;

create table if not exists raw.catalogue (
    isbn         bookshop_meta.isbn primary key,
    title        text not null,
    author       text not null,
    publisher    text,
    published_on date,
    _load_id     bigint
);
