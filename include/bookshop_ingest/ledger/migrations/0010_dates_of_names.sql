-- A name is now read as a cell is, which depends on its feed. So the ledger keeps each delivery's date.

alter table bookshop_meta.deliveries
    -- The date and the time of day that its name gives, in its feed's zone.
    add dated      timestamp,
    add has_time   boolean not null default false,
    -- It came before this version, and keeps the date that it had then, however its name would be read now.
    add keeps_date boolean not null default false;

-- Until now, a name's date was the last whole one that began with its year.
create function pg_temp.year_first_date(name text) returns date language plpgsql as $$
declare
    found text[];
    last  date;
begin
    for found in select regexp_matches(
        regexp_replace(name, '^[^/]*://[^/]*/?', ''),
        '(?<!\d)\d\d?([-_. ])\d\d?\1(?:19|20)\d\d\1(?=\d)'
        '|(?<!\d)((?:19|20)\d\d)(?:([-_./ ])(?:(?<=/)[a-z]+=)?(\d\d?)(?:\3|/)(?:(?<=/)[a-z]+=)?(\d\d?)'
        '|(\d\d)(\d\d)(?:(?:[01]\d|2[0-3])(?:[0-5]\d){1,2})?)(?!\d)',
        'gi'
    ) loop
        continue when found[2] is null;
        begin
            last = make_date(found[2]::int, coalesce(found[4], found[6])::int, coalesce(found[5], found[7])::int);
        exception when datetime_field_overflow then
            null;
        end;
    end loop;
    return last;
end
$$;

-- A file that has only ever been refused has no place yet, so it is read afresh.
update bookshop_meta.deliveries as delivery set dated = pg_temp.year_first_date(name), keeps_date = true
where (select bool_and(outcome = 'refused') from bookshop_meta.loads where delivery_id = delivery.delivery_id) is not true;

drop function pg_temp.year_first_date;

-- Hashes of a part's first and last rows, which it shares with a file that overlaps it.
alter table bookshop_meta.parts add edges bigint[] not null default '{}';

-- What the feed's entry said of `delete_others` at its last snapshot. A late file of another feed goes by it.
alter table bookshop_meta.feeds add delete_others boolean;

-- The columns of child tables that it has ever filled, each after its table's name and a dot.
alter table bookshop_meta.feeds add child_columns text[] not null default '{}';
