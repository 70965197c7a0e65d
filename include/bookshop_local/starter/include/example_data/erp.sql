-- This makes the stand-in for your own database, which the connection `erp` leads to. Add its tables and a few rows.
-- `./dev up` runs it again after each edit.
drop schema if exists shop cascade;
create schema shop;
