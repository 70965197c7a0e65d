"""Mirrors of real PostgreSQL and MariaDB. test_mirror_is_exact.py drives random sources."""

from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, Asset
from airflow.sdk.exceptions import AirflowFailException

import bookshop
from bookshop_feed_tasks import create_tables, load_tasks
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.feeds import mirror_reading
from bookshop_ingest.feeds.mirror import MirrorRun
from bookshop_ingest.sources.databases.batch_file import BatchFile
from tests.support.context import run, task_context
from tests.support.database import found_in_a_dump
from tests.support.manual import NAMED, NAMES
from tests.support.source_databases import once_waited_for

ENTRY = {"conn_id": "erp", "schema": "shop", "into": "raw"}


def with_tables(source):
    source.run("create table shop.staff (id integer primary key, name varchar(9), ni_number varchar(9))")
    source.run("insert into shop.staff values (1, 'Ann', 'QQ1'), (2, 'Bob', 'QQ2')")
    source.run("create table shop.visits (name varchar(9))")
    source.run("insert into shop.visits values ('Ann'), ('Ann'), ('Bob')")
    return source


@pytest.fixture(params=["postgresql", "mysql"])
def erp(request):
    return with_tables(request.getfixturevalue(request.param))


@pytest.fixture
def shop(postgresql):
    return with_tables(postgresql)


def operator(**arguments):
    return bookshop.BookshopMirrorOperator(**{"task_id": "mirror"} | ENTRY | arguments)


def mirror(**arguments):
    """Returns the sum of the receipts."""
    run(operator(**arguments), context := task_context())
    return SimpleNamespace(**context["ti"].xcoms["receipt"])


def refusal(**arguments):
    with pytest.raises(AirflowFailException) as refused:
        mirror(**arguments)
    return str(refused.value)


def outcomes(db):
    """That of each table's last run."""
    query = "select distinct on (source) source, outcome from bookshop_meta.feed_runs order by source, feed_run_id desc"
    return {source.removeprefix("erp:shop."): outcome for source, outcome in db.run(query)}


def test_only_what_has_changed_is_written_and_every_row_may_go(db, erp):
    assert mirror().inserted == 5
    erp.run("update shop.staff set name = 'Cy' where id = 2")
    erp.run("insert into shop.visits values ('Ann')")
    receipt = mirror()
    assert (receipt.inserted, receipt.updated, receipt.unchanged, len(receipt.load_ids)) == (1, 1, 4, 2)
    erp.run("delete from shop.staff")
    assert (mirror().deleted, db.rows("*", "raw.staff")) == (2, [])


def test_a_withheld_column_is_never_read_and_its_renaming_is_refused(db, erp):
    mirror(columns={"staff.ni_*": None, "visits.name": "guest"})
    assert (db.rows("*", "raw.staff")[0], db.rows("guest", "raw.visits")[0]) == ((1, "Ann"), ("Ann",))
    erp.run("alter table shop.staff rename column ni_number to national_id")
    assert 'columns= names "staff.ni_*"' in refusal(columns={"staff.ni_*": None})
    assert 'history= names "staf"' in refusal(history=["staf"])
    assert (db.rows("*", "raw.staff")[0], set(outcomes(db).values())) == ((1, "Ann"), {"refused"})


def test_a_column_needs_no_right_if_it_is_withheld_and_a_table_that_has_none_spares_the_others(db, shop):
    shop.run("revoke all on shop.staff, shop.visits from erp; grant select (id, name) on shop.staff to erp")
    assert "shop.visits at postgres://" in refusal(columns={"staff.ni_number": None})
    assert outcomes(db) == {"staff": "success", "visits": "refused"}


@pytest.mark.parametrize(
    ("change", "statement"),
    [
        ("drop table shop.staff", "drop table raw.staff;"),
        ("alter table shop.staff drop column ni_number", 'alter table raw.staff drop column "ni_number";'),
    ],
)
def test_a_change_that_would_lose_data_gives_its_statement_and_spares_the_others(db, erp, change, statement):
    mirror()
    erp.run(change)
    erp.run("delete from shop.visits")
    for _ in "12":
        assert refusal().splitlines()[1] == statement
    assert (db.rows("ni_number", "raw.staff"), db.rows("*", "raw.visits")) == ([("QQ1",), ("QQ2",)], [])
    assert outcomes(db) == {"staff": "refused", "visits": "success"}
    db.run(statement)
    mirror()
    assert outcomes(db) == {"staff": "success", "visits": "success"}


def test_the_statement_for_another_type_or_key_lets_the_table_load(db, shop):
    mirror()
    for change in ("alter ni_number type varchar(3)", "drop constraint staff_pkey, add primary key (name)"):
        shop.run(f"alter table shop.staff {change}")
        db.run(refusal().splitlines()[1])
        assert mirror().unchanged == 5


def test_a_table_with_other_rows_is_not_taken_over(db, shop):
    db.run("create schema raw; create table raw.staff as select 7 as id; create table raw.visits (name varchar(9))")
    for _ in "12":
        assert "raw.staff has rows that the mirror of erp:shop.staff did not bring" in refusal()
    assert (db.rows("*", "raw.staff"), len(db.rows("*", "raw.visits"))) == ([(7,)], 3)
    db.run("drop table raw.visits; create table raw.visits as select 'mine'::varchar(9) as name")
    assert "raw.visits has rows" in refusal(skip=["staff"])


def test_two_mirrors_do_not_share_a_table_but_one_may_change_its_connection(db, shop, connect):
    mirror()
    connect("other", **shop.fields)
    with pytest.raises(AirflowFailException, match="did not bring"):
        operator(conn_id="other").load_now()
    assert mirror(conn_id="other").unchanged == 5


def test_an_edit_by_hand_gives_way_to_the_source(db, shop):
    mirror()
    db.run("update raw.staff set name = 'x'; delete from raw.visits where name = 'Bob'")
    receipt = mirror()
    assert (receipt.updated, receipt.inserted) == (2, 1)


def test_an_erased_row_stays_out_and_there_is_no_undo(db, shop):
    [load_id, _] = mirror(history=["staff"]).load_ids
    with pytest.raises(Refusal, match="is a mirror, and has no undo"):
        db.undo(load_id)
    shop.run("update shop.staff set name = 'Al' where id = 1")
    for table in ("raw.staff", "raw.visits"):
        db.erase("name", "bob", table)
    assert mirror(history=["staff"]).superseded == 2
    assert (db.rows("name", "raw.staff"), db.rows("name", "raw.visits")) == ([("Al",)], [("Ann",), ("Ann",)])
    assert db.rows("name, _valid_to is null", "raw.staff_history") == [("Al", True), ("Ann", False)]


def test_all_tables_are_of_one_moment_and_the_source_is_let_go_before_any_loads(db, erp, monkeypatch):
    add, load_table = BatchFile.add, MirrorRun._load_table

    def write_meanwhile(self, batch):
        erp.run("insert into shop.visits values ('late')")
        return add(self, batch)

    def lock_the_source(self, *arguments):
        # This would wait for a reader that still had the table.
        wait = (
            "set lock_timeout = 1000;"
            if erp.fields["conn_type"] == "postgres"
            else "set statement lock_wait_timeout = 1 for"
        )
        erp.run(f"{wait} truncate shop.visits")
        load_table(self, *arguments)

    monkeypatch.setattr(BatchFile, "add", write_meanwhile)
    monkeypatch.setattr(MirrorRun, "_load_table", lock_the_source)
    mirror()
    assert db.rows("name", "raw.visits") == [("Ann",), ("Ann",), ("Bob",)]


def test_a_mirror_that_waits_for_a_refill_gets_the_committed_rows(db, shop):
    with once_waited_for(shop, "truncate shop.visits; insert into shop.visits values ('new')"):
        mirror()
    assert db.rows("name", "raw.visits") == [("new",)]


def test_a_read_that_was_overtaken_leaves_the_later_state(db, shop, monkeypatch):
    def read_and_be_overtaken(*arguments):
        tables = mirror_reading.read_tables(*arguments)
        monkeypatch.setattr("bookshop_ingest.feeds.mirror.read_tables", mirror_reading.read_tables)
        shop.run("delete from shop.staff where id = 1; delete from shop.visits where name = 'Ann'")
        mirror()
        return tables

    monkeypatch.setattr("bookshop_ingest.feeds.mirror.read_tables", read_and_be_overtaken)
    assert "a later state" in mirror().notes[0]
    assert db.rows("name", "raw.staff") == db.rows("name", "raw.visits") == [("Bob",)]


def test_many_small_tables_load_side_by_side_and_one_refusal_spares_the_others(db, shop):
    names = [f"table_{number:02}" for number in range(16)]
    shop.run("; ".join(f"create table shop.{name} as select '{name}'::text as name, 1 as gone" for name in names))
    assert operator(tables=["table_*"]).load_now(dry_run=True).inserted == 16
    assert mirror(tables=["table_*"]).inserted == 16
    shop.run("; ".join(f"insert into shop.{name} values ('new', 2)" for name in names))
    shop.run("alter table shop.table_07 drop gone; alter table shop.table_12 drop gone")
    assert '2 of the 16 tables of erp:shop did not load ("table_07", "table_12")' in refusal(tables=["table_*"])
    for name in names:
        added = [] if name in ("table_07", "table_12") else [("new",)]
        assert db.rows("name", f"raw.{name}") == [*added, (name,)]


def test_a_table_cannot_take_the_name_of_a_history(db, shop):
    shop.run("create table shop.staff_history (id integer)")
    assert "shop.staff_history has the name that the history of staff needs" in refusal(history=["staff"])
    assert len(db.rows("name", "raw.staff_history")) == 2


def test_hidden_rows_refuse_their_table(db, shop):
    shop.run("alter table shop.staff enable row level security, force row level security")
    assert "Row security may hide rows of shop.staff" in refusal()
    assert outcomes(db) == {"staff": "refused", "visits": "success"}


def test_partitions_and_odd_names_and_keys_arrive(db, postgresql):
    postgresql.run("""
        create table shop."A.b ""%s{" (code text primary key, "_extra" jsonb, "_deleted_at" timestamptz, "Code" int)
            partition by hash (code);
        create table shop.part partition of shop."A.b ""%s{" for values with (modulus 1, remainder 0);
        insert into shop.part values ('', '1', now(), 1), (' ', null, null, 2)
    """)
    assert [mirror().inserted, mirror().unchanged] == [2, 2]
    stored = db.rows('code, _extra, _deleted_at is null, "Code"', 'raw."A.b ""%s{"')
    assert stored == [("", 1, False, 1), (" ", None, True, 2)]


def test_a_long_table_stays_exact_with_the_cache_of_its_rows(db, postgresql):
    postgresql.run("create table shop.t as select generate_series(1, 9000) as id, current_date as day")
    postgresql.run("alter table shop.t add primary key (id)")
    for change in ("day + 1", "'infinity'", "null", "current_date"):
        mirror()
        postgresql.run(
            f"update shop.t set day = {change} where id = 1; delete from shop.t where id = (select max(id) from shop.t)"
        )
    assert (mirror().updated, db.rows("*", "raw.t")) == (1, postgresql.run("table shop.t order by 1"))


def test_a_decimal_with_three_places_is_in_no_doubt(db, erp):
    erp.run("alter table shop.staff add hours decimal(6, 3) default 1.250")
    mirror()
    assert db.rows("distinct hours::text", "raw.staff") == [("1.250",)]


def test_a_dry_run_writes_nothing(db, shop):
    assert operator().load_now(dry_run=True).inserted == 5
    assert db.one("select to_regnamespace('raw')") is None
    mirror()
    shop.run("alter table shop.staff add age integer default 30")
    assert operator().load_now(dry_run=True).updated == 2
    assert (len(db.rows("*", "raw.staff")[0]), db.one("select count(*) from bookshop_meta.loads")) == (3, 2)


def test_each_table_has_its_asset_with_its_receipt_and_its_lineage(db, shop):
    with DAG("mirroring"):
        [task] = load_tasks({"erp": ENTRY | {"tables": ["staff", "v*"]}}).values()
    alias, named = task.outlets
    context, added = task_context(), {}
    context["outlet_events"][alias].add = lambda asset, extra: added.update({asset.name: extra["inserted"]})
    run(task, context)
    assert (named, context["outlet_events"][named].extra["inserted"]) == (Asset("raw.staff"), 2)
    assert added == {"raw.visits": 3}
    lineage = task.get_openlineage_facets_on_complete(None)
    assert [each.name for each in lineage.inputs] == ["source.shop.staff", "source.shop.visits"]
    [origin] = lineage.outputs[1].facets["columnLineage"].fields["name"].inputFields
    assert (lineage.outputs[1].name, origin.name) == ("pooled.raw.visits", "source.shop.visits")


def test_its_tables_can_be_made_before_its_first_run(db, erp):
    create_tables(ENTRY | {"history": ["staff"]})
    assert db.rows("*", "raw.staff_history") == db.rows("*", "raw.visits") == []
    assert mirror().inserted == 5


@pytest.mark.parametrize(
    "wrong", [{"skip": "audit"}, {"tables": []}, {"columns": {"ni_number": None}}, {"into": ""}, {"snapshot": True}]
)
def test_a_wrong_entry_is_named(wrong):
    with DAG("mirroring"):
        assert next(iter(wrong)) in load_tasks({"erp": ENTRY | wrong})["erp"].fault


def test_a_name_that_the_source_lacks_is_refused(db, erp):
    assert "has no table to mirror" in refusal(schema="shops")
    assert "There is no table erp:shop.stafff" in refusal(tables=["stafff", "visits"])
    assert len(db.rows("*", "raw.visits")) == 3


def test_the_manuals_entry_mirrors_the_stand_in(db, connections):
    [entry] = eval(NAMED["mirror entry"], dict(NAMES)).values()
    assert mirror(**entry | {"into": "raw"}).inserted == 31


@pytest.mark.parametrize("options", [{}, {"history": ["people"]}])
def test_an_erased_person_stays_blanked_while_her_other_changes_arrive(db, stack, erp, options):
    erp.run("create table shop.people (id integer primary key, mail varchar(30), born date, spent integer)")
    erp.run("insert into shop.people values (1, 'zoe@example.com', '1961-02-03', 5), (2, 'bo@example.com', null, 6)")
    erp.run("create table shop.letters (mail varchar(30), pages integer)")
    erp.run("insert into shop.letters values ('zoe@example.com', 1), ('bo@example.com', 2)")
    options |= {"personal": ["*.mail", "people.born"], "columns": {"letters.mail": "sent_to"}}
    mirror(**options)
    db.erase_person("zoe@example.com")
    erp.run("update shop.people set spent = 9 where id = 1")
    for _ in range(2):
        mirror(**options)
        assert db.rows("*", "raw.people") == [(1, None, None, 9), (2, "bo@example.com", None, 6)]
        assert db.rows("pages, sent_to", "raw.letters") == [(1, None), (2, "bo@example.com")]
    assert found_in_a_dump(stack, "zoe@example.com", "1961-02-03") == []
    assert 'personal= names "*.email"' in refusal(personal=["*.email"])


def test_a_row_that_was_erased_whole_is_not_mirrored_again(db, erp):
    mirror()
    db.erase("ni_number", "QQ1", table="raw.staff")
    mirror()
    assert db.rows("id", "raw.staff") == [(2,)]
