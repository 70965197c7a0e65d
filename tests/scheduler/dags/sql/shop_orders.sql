create schema if not exists raw;

create table if not exists raw.orders (order_id text primary key, region text, updated_at timestamptz, _extra jsonb);
