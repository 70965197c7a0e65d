create table if not exists raw.order_lines (
    order_id   text not null references raw.orders,
    _position  integer not null,
    kind       text not null,
    quantity   integer not null check (quantity > 0),
    unit_price numeric(10, 2) not null,
    _load_id   bigint,
    primary key (order_id, _position)
);
