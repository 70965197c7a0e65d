"""A table that others have changed is asked about once, and never repaired unasked."""

from datetime import timedelta
from decimal import Decimal

import pytest

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.ddl import parse_ddl
from tests.support.database import Database, counts
from tests.support.files import as_csv
from tests.support.shop import ITEMS, START, item

TABLES = [f"id integer{key}, name text{stamp}" for key in ("", " primary key") for stamp in ("", ", _load_id bigint")]
RESTORES = [
    "drop table t; alter table dump rename to t",
    "truncate t; insert into t table dump",
    "delete from t; insert into t table dump",
]
DUMP = "create table dump (like t including all); insert into dump table t"


def night(db, s3, number, **options):
    s3.put(f"{number}.csv", f"id,name\n{2 * number},a\n{2 * number + 1},b\n")
    return s3.load(db, **options)


def asked(load):
    """The id of the refusal that asks why the table has changed."""
    with pytest.raises(Refusal, match="--restored") as caught:
        load()
    return caught.value.load_id


def ids(db, table="t"):
    return [number for (number,) in db.rows("id", table)]


@pytest.mark.parametrize("columns", TABLES)
class TestEachKindOfTable:
    @pytest.fixture(autouse=True)
    def first_night(self, db, s3, columns):
        db.create(columns)
        night(db, s3, 0)

    def test_its_history_follows_a_rename(self, db, s3, columns):
        db.run("create schema raw; alter table t set schema raw; alter table raw.t rename to u")
        db.run(f"create table t ({columns})")
        assert s3.load(db).inserted == 2
        assert (night(db, s3, 1, table="raw.u").read, ids(db, "raw.u")) == (2, [0, 1, 2, 3])

    @pytest.mark.parametrize("restore", RESTORES)
    def test_what_a_restore_lost_loads_again(self, db, s3, restore):
        db.run(DUMP)
        night(db, s3, 1), night(db, s3, 2)
        db.run(restore)
        assert (s3.load_after_a_restore(db).read, ids(db)) == (4, list(range(6)))

    def test_the_last_rows_stay_deleted_if_that_was_on_purpose(self, db, s3):
        night(db, s3, 1)
        db.run("delete from t where id > 1")
        db.accept(asked(lambda: s3.load(db)))
        assert (night(db, s3, 2).read, ids(db)) == (2, [0, 1, 4, 5])

    def test_a_lost_file_that_is_gone_is_refused_until_it_is_given_up(self, db, s3):
        db.run(DUMP)
        night(db, s3, 1)
        db.run(RESTORES[0])
        s3.delete("1.csv")
        db.accept(asked(lambda: s3.load(db)), restored=True)
        for _ in range(2):
            with pytest.raises(Refusal, match=r"lost the rows of .*1\.csv") as missed:
                s3.load(db)
        s3.load(db, skip=["1.csv"])
        db.accept(missed.value.load_id, skip=True)
        assert (s3.load(db).load_ids, ids(db)) == ((), [0, 1])

    @pytest.mark.parametrize(
        "then", ["", "vacuum full t", f"{DUMP}; {RESTORES[0]}", "alter table t alter id type bigint"]
    )
    def test_purging_old_rows_is_no_restore(self, db, s3, then):
        night(db, s3, 1)
        db.run("delete from t where id < 2")
        if then:
            db.run(then)
        assert (s3.load(db).load_ids, ids(db)) == ((), [2, 3])

    def test_editing_every_row_is_no_restore(self, db, s3, columns):
        db.run("update t set name = upper(name)")
        if columns == TABLES[0]:  # With no key and no _load_id, nothing is left to know the rows by.
            db.accept(asked(lambda: s3.load(db)))
        assert s3.load(db).load_ids == ()

    def test_a_lost_ledger_doubles_and_deletes_nothing(self, db, s3, columns):
        night(db, s3, 1)
        db.run("drop schema bookshop_meta cascade")
        if "_load_id" in columns:
            db.accept(asked(lambda: s3.load(db)))
        if "primary key" not in columns:
            with pytest.raises(Refusal, match='on_repeat="skip"'):
                s3.load(db)
        night(db, s3, 2, on_repeat="skip")
        assert ids(db) == list(range(6))
        if "_load_id" in columns:
            assert db.one("select count(distinct _load_id) from t") == 3


def test_new_loads_never_share_an_id_with_those_of_a_lost_ledger(db, s3):
    db.create(TABLES[1])
    db.run("insert into t select n, 'old', n from generate_series(1, 9) as n")
    s3.put("a.csv", "id,name\n10,new\n")
    db.accept(asked(lambda: s3.load(db)))
    s3.load(db)
    s3.put("a.csv", "id,name\n11,new\n")
    assert (s3.load(db, on_change="replace").deleted, ids(db)) == (1, [*range(1, 10), 11])


def test_a_restore_is_seen_though_the_last_load_put_an_old_value_back(db, s3):
    db.create(TABLES[2])
    for number, rows in enumerate(["1,a\n2,a", "1,b\n2,b", "1,a"]):
        s3.put(f"{number}.csv", f"id,name\n{rows}\n")
        s3.load(db)
        if not number:
            db.run(DUMP)
    db.run(RESTORES[0])
    s3.load_after_a_restore(db)
    assert db.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("stamp", ["", ", _load_id bigint"])
@pytest.mark.parametrize("loss", RESTORES)
def test_an_api_reads_again_what_its_table_has_lost(db, shop, stamp, loss):
    db.create(ITEMS + stamp)
    shop.stock(map(item, range(10)))
    shop.load(db)
    db.run(DUMP)
    shop.stock(map(item, range(20)))
    shop.load(db), shop.load(db)
    db.run(loss)
    db.accept(asked(lambda: shop.load(db)), restored=True)
    shop.load(db)
    assert ids(db) == list(range(20))


def test_an_api_does_not_bring_purged_rows_back(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(20)))
    shop.load(db)
    db.run("delete from t where id < 10")
    shop.load(db)
    assert ids(db) == list(range(10, 20))


def test_deleting_an_apis_newest_row_starts_no_full_read(db, shop):
    db.create(ITEMS)
    shop.stock(map(item, range(20)))
    shop.load(db)
    db.run("delete from t where id in (3, 19)")
    shop.load(db)
    assert 3 not in ids(db)


def test_a_table_that_the_loader_makes_anew_is_filled_though_its_file_seeds_a_row(db, s3):
    table = parse_ddl("t.sql", f"create table if not exists t ({TABLES[0]}); insert into t values (0, 'a')")
    night(db, s3, 0, table=table)
    db.run("drop table t")
    assert (s3.load(db, table=table).inserted, ids(db)) == (2, [0, 0, 1])


def test_a_correction_that_cannot_find_its_rows_is_refused(db, s3):
    db.create(TABLES[0])
    night(db, s3, 0)
    db.run("alter table t add _load_id bigint")
    s3.put("0.csv", "id,name\n5,c\n")
    with pytest.raises(Refusal, match=r"cannot replace its earlier rows.*truncate"):
        s3.load(db, on_change="replace")
    db.run("truncate t")
    assert (s3.load(db, on_change="replace").inserted, ids(db)) == (1, [5])


def test_row_security_never_makes_a_table_look_empty(db, s3):
    db.create(TABLES[0])
    night(db, s3, 0)
    db.run("alter table t enable row level security, force row level security")
    db.run("create policy writes on t for insert with check (true)")
    with pytest.raises(Refusal, match="Row security"):
        s3.load(db)
    db.run("create policy sees on t using (true)")
    assert (night(db, s3, 1).inserted, ids(db)) == (2, [0, 1, 2, 3])


def test_the_types_under_the_lock_apply(db):
    def records():
        yield {"id": 1, "n": 12}
        db.run("alter table t alter n type real")

    db.create("id integer primary key, n integer")
    db.load_records(records())
    assert db.rows() == [(1, 12.0)]


def test_an_identity_key_that_the_source_supplies_is_kept(db):
    db.create("id bigint generated always as identity primary key, status text")
    db.load("id,status\n501,open\n502,open\n")
    assert counts(db.load("id,status\n501,paid\n503,open\n")) == {"inserted": 1, "updated": 1}
    assert db.rows() == [(501, "paid"), (502, "open"), (503, "open")]


def test_a_change_that_a_collation_overlooks_is_an_update(db):
    blind = "create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    db.create("id text collate blind primary key, name text collate blind", blind)
    db.load("id,name\na,emma\n")
    assert counts(db.load("id,name\nA,Emma\nb,x\nB,x\n", max_rejected=1)) == {
        "inserted": 1,
        "updated": 1,
        "rejected": 1,
    }
    assert db.rows() == [("a", "Emma"), ("b", "x")]


@pytest.mark.parametrize("kind", ["json", "jsonb not null default '{}'"])
def test_extra_keeps_the_fields_that_a_whole_file_lacks(db, kind):
    db.create(f"id integer primary key, name text, _extra {kind}")
    db.load("id,colour,size\n1,red,2\n")
    assert counts(db.load("id\n1\n")) == {"unchanged": 1}
    db.load("id,size,weight\n1,,3\n")
    assert db.rows("_extra::jsonb") == [({"colour": "red", "weight": "3"},)]
    assert counts(db.load("id,weight\n1,3\n")) == {"unchanged": 1}


def test_loads_work_under_a_publication_for_all_tables(stack, tmp_path):
    stack.postgres.ensure_database("published", stack.warehouse["user"], stack.warehouse["password"])
    with stack.postgres.as_superuser() as superuser:
        parameters = superuser.info.get_parameters() | {"dbname": "published", "password": superuser.info.password}
    Database(parameters).run("create publication everything for all tables")
    db = Database(stack.warehouse | {"dbname": "published"}, tmp_path)
    table = parse_ddl("t.sql", f"create table if not exists t ({TABLES[2]})")
    assert [db.load(f"id,name\n1,{name}\nx,y\n", table=table, max_rejected=1).accepted for name in "ab"] == [1, 1]


def test_a_table_of_900_columns_takes_a_row_twice(db):
    names = [f"c{number}" for number in range(900)]
    db.create(", ".join(f"{name} integer" for name in names) + ", primary key (c0)")
    db.load(as_csv([names, [1] * 900]))
    rows = [[1, *[2] * 899]] * 2 + [[2] * 900, [2, *[3] * 899]]
    assert counts(db.load(as_csv([names, *rows]), max_rejected=1)) == dict.fromkeys(
        ("inserted", "updated", "superseded", "rejected"), 1
    )


class TestVersions:
    VERSIONED = "id integer primary key, n numeric, updated_at timestamptz"

    def test_text_is_refused(self, db):
        db.create("id integer primary key, updated_at text")
        assert "version_column=False" in db.refusal("id,updated_at\n1,31/01/2026\n").headline
        assert db.load("id,updated_at\n1,31/01/2026\n", version_column=False).inserted == 1

    def test_one_far_in_the_future_is_a_reject(self, db):
        db.create(self.VERSIONED)
        db.load("id,updated_at\n1,2206-01-01\n2,2026-01-01\n", max_rejected=1)
        assert db.rejects() == [(2, "updated_at", "2206-01-01", "is more than a day in the future")]

    @pytest.mark.parametrize("event", ["update", "insert"])
    def test_a_trigger_that_overwrites_it_is_refused(self, db, s3, event):
        db.create(self.VERSIONED)
        db.run(
            "create function touch() returns trigger language plpgsql as $$ begin new.updated_at = now(); "
            f"return new; end $$; create trigger touch before {event} on t for each row execute function touch()"
        )
        for day in (1, 2, 3):
            s3.put(f"{day}.csv", f"id,n,updated_at\n1,{day},2026-01-0{day}\n")
        with pytest.raises(Refusal, match="version_column=False"):
            s3.load(db)
        s3.load(db, version_column=False)
        assert db.rows("n") == [(3,)]

    def test_a_reload_mends_a_wrong_timezone_and_still_prefers_the_higher_version(self, db, s3):
        db.create(self.VERSIONED)
        s3.put("1.csv", "id,n,updated_at\n1,1,2026-01-05 12:00\n2,1,2026-01-01 12:00\n")
        s3.put("2.csv", "id,n,updated_at\n1,2,2026-01-03 12:00\n2,2,2026-01-02 12:00\n")
        s3.load(db)
        for _ in range(2):
            s3.load(db, reload=True, timezone="Europe/Berlin")
            assert db.rows("n, to_char(updated_at at time zone 'UTC', 'DD HH24')") == [(1, "05 11"), (2, "02 11")]

    @pytest.mark.parametrize("gone", ["1.csv", "2.csv"])
    def test_a_reload_lowers_none_that_a_missing_file_may_have_set(self, db, s3, gone):
        db.create(self.VERSIONED)
        for name in ("1.csv", "2.csv"):
            s3.put(name, f"id,n,updated_at\n1,{name[0]},2026-01-0{9 if name == gone else 1}\n")
        s3.load(db)
        s3.delete(gone)
        assert (s3.load(db, reload=True).superseded, db.rows("n")) == (1, [(Decimal(gone[0]),)])

    def test_a_reload_lowers_none_that_was_written_since_its_read_began(self, db, shop):
        db.create(ITEMS)
        shop.stock([item(1), item(2)])
        db.load_records([item(number, 5, START + timedelta(days=1)) for number in (1, 2)])
        shop.api.before_page = lambda request: db.load_records([item(2, 9, START + timedelta(days=2))])
        shop.load(db, reload=True)
        assert db.rows("id, value") == [(1, 0), (2, 9)]
