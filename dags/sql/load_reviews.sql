create schema if not exists raw;

create table if not exists raw.reviews (
    review_id   text primary key,
    isbn        bookshop_meta.isbn not null,
    stars       smallint not null check (stars between 1 and 5),
    reviewed_at timestamptz not null,
    _extra      jsonb,
    _load_id    bigint
);
