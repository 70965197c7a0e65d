-- The stand-in for a shop's own database, which the sample's feed `stores` reads.
create schema shop;

create table shop.stores (
    store      text primary key,
    region     text not null,
    opened_on  date not null,
    floor_area numeric(6, 1),
    updated_at timestamptz not null default now()
);

insert into shop.stores (store, region, opened_on, floor_area)
values ('Dublin', 'eu', '2014-03-01', 180.5), ('Leeds', 'eu', '2009-09-12', 420),
       ('Portland', 'us', '2018-05-19', 310), ('Hobart', 'apac', '2022-11-05', null);
