-- What the page shows of a question, and of files that were sent ahead.

-- For a refusal that asks a question, the answers that fit it. Each is {"line", "if_so"}.
alter table bookshop_meta.loads add answers jsonb;

-- The files that the run left to wait for their day: each one's day, by its name.
alter table bookshop_meta.feed_runs add waiting_files jsonb;

create or replace view bookshop_meta.live_loads as
select * from bookshop_meta.loads where outcome in ('success', 'skipped') and not voided;
