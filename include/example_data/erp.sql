-- The stand-in for a shop's own database, which the sample's entry `erp` mirrors. Replace it with your own tables.
-- `./dev up` runs it again after each edit.
drop schema if exists shop cascade;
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

create table shop.staff (
    staff_id  integer primary key,
    store     text not null references shop.stores,
    role      text not null,
    ni_number text,
    works_to  date not null default 'infinity'
);

insert into shop.staff (staff_id, store, role, ni_number)
values (1, 'Leeds', 'manager', 'QQ123456A'), (2, 'Leeds', 'bookseller', 'QQ123456B'), (3, 'Dublin', 'manager', null);

create table shop.opening_hours (store text not null, weekday smallint not null, opens time, closes time);

insert into shop.opening_hours
select store, weekday, '09:00', '18:00' from shop.stores, generate_series(1, 6) as weekday;
