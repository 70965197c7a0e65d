"""A history never loses or changes a state, whatever a sender does with its versions and its names."""

import pytest

from bookshop_ingest.common.errors import Doubt

VERSIONED = "sku text primary key, price integer, updated_at timestamptz, _load_id bigint"
PLAIN = "sku text primary key, price numeric, stock integer, _load_id bigint"


def send(db, s3, name, content, folder="", **options):
    s3.put(folder + name, content)
    return s3.load(db, folder, history=True, **options)


def states(db, value="price", sku="a", spelling="MM-DD"):
    times = f"to_char(_valid_from, '{spelling}'), to_char(_valid_to, '{spelling}')"
    return db.run(f"select {value}, {times} from t_history where sku = '{sku}' order by _valid_from")


def versions(*rows):
    return "sku,price,updated_at\n" + "".join(f"{sku},{price},2025-{day}T00:00Z\n" for sku, price, day in rows)


def test_hourly_snapshots_give_a_state_each(db, s3):
    db.create(PLAIN)
    for hour in (10, 11, 12):
        s3.put(f"p_2025-12-01_{hour}00.csv", f"sku,price\na,{hour}\n")
    s3.load(db, history=True, snapshot=True)
    assert states(db, spelling="HH24") == [(10, "10", "11"), (11, "11", "12"), (12, "12", None)]


def test_a_change_whose_version_has_not_moved_counts_from_its_delivery(db, s3):
    db.create(VERSIONED)
    send(db, s3, "p_2025-12-01.csv", versions(("a", 5, "06-01")))
    send(db, s3, "p_2025-12-20.csv", versions(("a", 6, "06-01")))
    assert states(db) == [(5, "06-01", "12-20"), (6, "12-20", None)]


def test_a_row_that_comes_back_with_its_old_version_has_a_gap(db, s3):
    db.create(VERSIONED)
    for day, is_gone in [("01", False), ("02", True), ("03", False)]:
        version = "12-02" if is_gone else "06-01"
        row = f'{{"sku": "a", "price": 5, "updated_at": "2025-{version}T00:00Z", "gone": {str(is_gone).lower()}}}\n'
        send(db, s3, f"p_2025-12-{day}.jsonl", row, deleted_path="gone", version_column=False)
    assert states(db) == [(5, "12-01", "12-02"), (5, "12-03", None)]


def test_a_record_that_returns_to_a_whole_read_with_its_old_version_has_a_gap(db, s3):
    db.create(VERSIONED)
    for day, skus in [("01", "ab"), ("02", "b"), ("03", "ab")]:
        send(db, s3, f"p_2025-12-{day}.csv", versions(*((sku, 5, "06-01") for sku in skus)), snapshot=True)
    assert states(db) == [(5, "12-01", "12-02"), (5, "12-03", None)]


def test_each_new_version_in_one_file_is_a_state_and_a_known_one_adds_nothing(db, s3):
    db.create(VERSIONED)
    send(db, s3, "p_2025-12-04.csv", versions(("a", 1, "12-01"), ("a", 3, "12-03"), ("a", 2, "12-02")))
    send(db, s3, "p_2025-12-06.csv", versions(("a", 2, "12-02"), ("a", 3, "12-03"), ("a", 5, "12-05")))
    assert states(db) == [(1, "12-01", "12-02"), (2, "12-02", "12-03"), (3, "12-03", "12-05"), (5, "12-05", None)]


def test_a_feed_of_other_columns_may_run_a_day_behind(db, s3):
    db.create(PLAIN)
    for day in (2, 3, 4):
        send(db, s3, f"p_2025-12-0{day}.csv", f"sku,price\na,{day}\n", "prices/")
        send(db, s3, f"s_2025-12-0{day - 1}.csv", f"sku,stock\na,{day - 1}\n", "stock/")
    assert [price for price, _, _ in states(db)] == [2, 2, 3, 3, 4, 4]
    assert states(db, "stock")[-1][0] == 3


@pytest.mark.parametrize("snapshot", [True, False])
class TestAWrongPast:
    """It is refused, and the way that the refusal names leads to the right history."""

    RIGHT = ((1, "12-01", "12-02"), (2, "12-02", "12-03"), (3, "12-03", None))

    def follow_the_refusal(self, db, s3, refused, **options):
        with pytest.raises(Doubt, match="truncate the table and its history"):
            refused()
        db.run("truncate t, t_history")
        s3.load(db, history=True, **options)
        assert states(db) == list(self.RIGHT)

    def test_an_old_file_is_corrected(self, db, s3, snapshot):
        db.create(PLAIN)
        for day, price in [(1, 1), (2, 200), (3, 3)]:
            send(db, s3, f"p_2025-12-0{day}.csv", f"sku,price\na,{price}\n", snapshot=snapshot)
        s3.put("p_2025-12-02.csv", "sku,price\na,2\n")
        self.follow_the_refusal(db, s3, lambda: s3.load(db, history=True, snapshot=snapshot), snapshot=snapshot)

    def test_a_reload_reads_the_numbers_another_way(self, db, s3, snapshot):
        db.create(PLAIN)
        for day in (1, 2, 3):
            send(db, s3, f"p_2025-12-0{day}.csv", f'sku,price\na,"{day},000"\n', snapshot=snapshot, decimal=".")
        options = {"snapshot": snapshot, "decimal": ","}
        self.follow_the_refusal(db, s3, lambda: s3.load(db, history=True, reload=True, **options), **options)


def test_old_states_stay_whole_when_a_column_is_narrowed(db, s3):
    db.create("sku text primary key, title text, _load_id bigint")
    send(db, s3, "p_2025-12-01.csv", "sku,title\na,Middlemarch\n")
    send(db, s3, "p_2025-12-02.csv", "sku,title\na,Emma\n")
    db.run("alter table t alter title type varchar(4)")
    send(db, s3, "p_2025-12-03.csv", "sku,title\na,Dune\n")
    assert [title for title, _, _ in states(db, "title")] == ["Middlemarch", "Emma", "Dune"]
