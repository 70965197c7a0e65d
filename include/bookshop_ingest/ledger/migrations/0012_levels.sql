-- A delivery is compared with its feed's last ones, so that a list in pence is noticed.

-- For each column, {"rows", "filled", "median", "is_new"}, as `Level` explains them.
alter table bookshop_meta.loads add levels jsonb;

create index loads_with_levels on bookshop_meta.loads (feed_id, load_id) where levels is not null;

create or replace view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;
