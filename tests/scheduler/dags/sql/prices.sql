create table if not exists {{ params.table }} (
    isbn      bookshop_meta.isbn primary key,
    net_price numeric(8, 2) not null,
    remark    text,
    _load_id  bigint
);
