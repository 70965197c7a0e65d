create schema if not exists raw;

create table if not exists raw.stock (
    isbn     bookshop_meta.isbn,
    region   text,
    on_hand  integer not null check (on_hand >= 0),
    on_order integer not null default 0,
    _load_id bigint,
    primary key (isbn, region)
);
