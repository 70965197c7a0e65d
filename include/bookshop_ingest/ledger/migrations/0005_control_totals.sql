-- What each control row declared, beside what its file held.
create table bookshop_meta.control_totals (
    load_id  bigint not null,
    -- The file, with its sheet or member if it has several.
    source   text not null,
    -- `rows`, or the column that was summed.
    figure   text not null,
    declared numeric not null,
    found    numeric not null,
    primary key (load_id, source, figure)
);

-- A file that lacks the total in which its feed's files have always ended may be cut short.
alter table bookshop_meta.loads add ends_with_total boolean;
