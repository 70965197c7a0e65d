"""Loads from files."""

import json
import time
from datetime import UTC, datetime
from functools import partial
from itertools import count

import numpy as np
import pyarrow.compute as pc

from tests.benchmarks import data, last_release
from tests.benchmarks.apis import LINES
from tests.benchmarks.bench import RELEASED, TABLE, Figure, Result
from tests.benchmarks.contest import COLUMNS, Contender, contest, fresh_load
from tests.support.files import as_json_lines, as_parquet
from tests.support.pgp import PASSPHRASE, gnupg

MILLION = 1_000_000
DISTANCE = "S3 at 30 ms and the warehouse at 2 ms"


def _first_load(bench, title, layout=data.OF_ORDERS):
    bench.put("bench/first.csv", data.as_csv(layout.rows(MILLION)))
    contenders = {
        "Bookshop": Contender("bookshop", "file"),
        last_release.NAME: Contender(RELEASED, "file"),
        "Bare COPY": Contender("copy", "file"),
        "DuckDB": Contender("duckdb", "file"),
        "dlt": Contender("dlt", "file"),
    }
    if layout is data.OF_ORDERS:  # They cannot tell an empty cell from an empty text.
        contenders["Stock operators"] = Contender("stock", "file")
    result = contest(bench, title, contenders, layout=layout, key="bench/first.csv")
    result.judge("times a bare COPY", result.ratio("Bookshop", "Bare COPY"), at_most=0.75)
    return result.judge_against(["DuckDB"], at_least=1).judge_against(["dlt"], at_least=2).judge_against_release()


def _changed_file(bench, title, changed_share, *, at_least, layout=data.OF_ORDERS, more=()):
    bench.put("bench/first.csv", data.as_csv(layout.rows(MILLION)))
    bench.put("bench/update.csv", data.as_csv(layout.rows(MILLION, changed_share=changed_share)))
    peers = {
        "COPY and MERGE": Contender("copy", "merge"),
        "DuckDB": Contender("duckdb", "merge"),
        "dlt": Contender("dlt", "file"),
    }
    own = {"Bookshop": Contender("bookshop", "file"), **dict(more)}
    contenders = {**own, last_release.NAME: Contender(RELEASED, "file"), **peers}
    result = contest(bench, title, contenders, layout=layout, before={"key": "bench/first.csv"}, key="bench/update.csv")
    for name in own:
        result.judge_against(peers, at_least=at_least, own=name)
    return result.judge_against_release()


def _resent_file(bench, layout):
    snapshot = {"Bookshop, as a snapshot": Contender("bookshop", "file", {"snapshot": True})}
    title = f"1M {layout.name} again with a hundredth changed, into the full table"
    return _changed_file(bench, title, 0.01, at_least=2.5, layout=layout, more=snapshot)


def first_load(bench):
    return _first_load(bench, "A CSV of 1M orders from S3 into an empty keyed table")


def first_customers(bench):
    return _first_load(bench, "A CSV of 1M customers from S3 into an empty keyed table", data.OF_CUSTOMERS)


def changed_file(bench):
    return _changed_file(bench, "1M orders again with a tenth changed, into the full table", 0.1, at_least=1.5)


def resent_file(bench):
    return _resent_file(bench, data.OF_ORDERS)


def resent_customers(bench):
    return _resent_file(bench, data.OF_CUSTOMERS)


def far_first_load(bench):
    with bench.at_a_distance():
        return _first_load(bench, f"The first load, with {DISTANCE}")


def far_changed_file(bench):
    with bench.at_a_distance():
        return _changed_file(bench, f"A tenth changed, with {DISTANCE}", 0.1, at_least=1.5)


def downloads(bench):
    """Each contender only fetches a file, with the calls that it loads with. No peer may be held back by that."""
    bench.put("bench/first.csv", data.as_csv(data.orders(MILLION)))
    scripts = {"Bookshop": "bookshop", "By hand": "copy", "DuckDB": "duckdb", "dlt": "dlt", "Stock operators": "stock"}
    present = bench.present({name: Contender(script, "download") for name, script in scripts.items()})
    entries = {name: partial(bench.run, each.script, each.job, key="bench/first.csv") for name, each in present.items()}
    result = Result("Only fetching the CSV of 1M orders", bench.in_turn(entries))
    slowest = max(result.ratio(name, "Bookshop") for name in entries)
    return result.judge("times as long for the slowest", slowest, at_most=1.25)


def safeguards(bench):
    bench.put("safeguards/1.csv", data.as_csv(data.customers(MILLION)))
    bench.put("safeguards/2.csv", data.as_csv(data.customers(MILLION, changed_share=0.01)))
    unwatched, personal = {"watch_values": False}, {"watch_values": False, "personal": ["name", "email", "address"]}

    def first(options, *, after_an_erasure=False):
        bench.new_table(data.CUSTOMERS)
        if after_an_erasure:
            bench.db.create("email text")
            bench.put("safeguards/people.csv", b"email\nreader7@example.com\n")
            bench.run("bookshop", "file", key="safeguards/people.csv", table="t", personal=["email"])
            bench.db.erase_person("reader7@example.com")
        bench.settle()
        return bench.run("bookshop", "file", key="safeguards/1.csv", **options)

    def again(options):
        """It follows the first load that has the same options."""
        bench.settle()
        return bench.run("bookshop", "file", key="safeguards/2.csv", **options)

    cases = {
        "neither": (unwatched, False),
        "watch_values": ({}, False),
        "personal": (personal, False),
        "personal, after an erasure": (personal, True),
    }
    entries = {}
    for name, (options, after_an_erasure) in cases.items():
        entries[f"A first load, {name}"] = partial(first, options, after_an_erasure=after_an_erasure)
        entries[f"Sent again, {name}"] = partial(again, options)
    first(unwatched)  # This warms the server.
    result = Result("1M customers, with watch_values or personal", bench.in_turn(entries))
    for name in entries:
        if (plain := f"{name.partition(',')[0]}, neither") != name:
            result.judge(f"times as long: {name.lower()}", result.ratio(name, plain), at_most=1.1)
    return result


def small_files(bench):
    for folder, changed_share in {"small": 0, "updates": 0.5}.items():
        for number in range(300):
            orders = data.orders(50, first=50 * number, changed_share=changed_share)
            bench.put(f"{folder}/{folder}-{number:03d}.csv", data.as_csv(orders))
    contenders = {
        "Bookshop": Contender("bookshop", "file"),
        last_release.NAME: Contender(RELEASED, "file"),
        "A plain loop": Contender("copy", "loop"),
    }
    with bench.at_a_distance():
        result = contest(bench, f"300 files of 50 rows, with {DISTANCE}", contenders, key="small/")
        changing = {"Bookshop, updates": contenders["Bookshop"]}
        result.figures |= contest(bench, "", changing, before={"key": "small/"}, key="updates/").figures
    return result.judge_against(["A plain loop"], at_least=2).judge_against_release()


def awkward_files(bench):
    """The plain loop could load none of these, so it is timed on the clean ones."""
    for number in range(300):
        orders = data.orders(50, first=50 * number)
        content, rows = data.as_csv(orders), orders.to_pydict()
        lines = [[{"sku": f"{isbn}-{line}", "quantity": 1} for line in range(3)] for isbn in rows["isbn"]]
        records = [[*COLUMNS, "lines"], *zip(*rows.values(), lines, strict=True)]
        bench.put(f"clean/{number:03d}.csv", content)
        bench.put(f"rejects/{number:03d}.csv", content + f"BAD-{number},no number,,,,,,,,\n".encode())
        bench.put(f"late/old/2025-01-01_{number:03d}.csv", content)
        bench.put(f"children/{number:03d}.jsonl", as_json_lines(records))
    bench.put("late/new/2025-01-02.csv", data.as_csv(data.orders(7_500)))
    (lines_file := bench.stack.folder / "lines.sql").write_text(LINES)

    def after(first_key, key, **options):
        bench.new_table(data.ORDERS)
        bench.run("bookshop", "file", key=first_key)
        bench.settle()
        return bench.run("bookshop", "file", key=key, **options)

    def loop():
        bench.new_table(data.ORDERS)
        return bench.run("copy", "loop", key="clean/")

    entries = {
        "A reject in each": partial(fresh_load, bench, "rejects/", 15_000, max_rejected=1),
        "Late": partial(after, "late/new/", "late/"),
        "Reloaded": partial(after, "clean/", "clean/", reload=True),
        "With children": partial(fresh_load, bench, "children/", 15_000, children={"lines": str(lines_file)}),
    }
    with bench.at_a_distance():
        result = Result(f"300 awkward files, with {DISTANCE}", bench.in_turn(entries | {"The plain loop": loop}))
    for name in entries:
        result.judge(f"times as fast as the loop: {name.lower()}", result.ratio("The plain loop", name), at_least=2)
    return result


def periods(bench):
    bench.put("periods/orders.csv", data.as_csv(data.orders(MILLION)))
    load = partial(fresh_load, bench, "periods/", MILLION, columns=data.ORDERS.replace(" primary key", ""))
    entries = {"With replace_by": partial(load, replace_by="order_date"), "Appended": load}
    result = Result("1M rows into a table with no key", bench.in_turn(entries))
    return result.judge("times as long with replace_by", result.ratio(*entries), at_most=1.5)


def many_files(bench):
    header, *rows = data.as_csv(data.orders(20_000)).splitlines(keepends=True)
    for number, row in enumerate(rows):
        bench.put(f"many/{number // 2_000}/{number:05d}.csv", header + row)
    figures = {}
    # Each number of files has a table of its own, since a reload beneath newer files costs more.
    for count_of_files, key in {2_000: "many/0/", 20_000: "many/"}.items():
        figures[f"Loading {count_of_files:,}"] = fresh_load(bench, key, count_of_files)
        bench.settle()
        figures[f"Reloading {count_of_files:,}"] = bench.run("bookshop", "file", key=key, reload=True)
    bench.settle()
    quiet = {"Nothing new": ("bookshop", "file"), "The listing alone": ("copy", "listing")}
    figures |= bench.in_turn({name: partial(bench.run, *job, key="many/") for name, job in quiet.items()})
    result = Result("20,000 files of one row under a prefix", figures)
    result.judge("times the listing, with nothing new", result.ratio(*quiet), at_most=1.5)
    growth = result.ratio("Reloading 20,000", "Reloading 2,000")
    return result.judge("times as long for ten times the files", growth, at_most=12)


def onix(bench):
    columns = "record_reference text primary key, title text, author text, published_on date, prices jsonb"
    entries, path = {}, bench.stack.folder / "onix.xml"
    for size in (10_000, 100_000):
        path.write_bytes(content := data.onix_message(size))
        bench.put(f"onix/{size}.xml", content)
        entries[f"{size:,} products"] = partial(fresh_load, bench, f"onix/{size}.xml", size, columns=columns)
    entries["A bare iterparse of 100,000"] = partial(bench.run, "copy", "iterparse", path=str(path))
    result = Result(f"ONIX, of which 100,000 products are {len(content) // 10**6} MB", bench.in_turn(entries))
    few, many, _ = result.figures.values()
    result.judge("times a bare iterparse", result.ratio(*list(entries)[1:]), at_most=2)
    return result.judge("times the memory for ten times the products", many.megabytes / few.megabytes, at_most=1.25)


def scale(bench):
    parts = [data.as_csv(data.orders(MILLION, first=n * MILLION), header=n == 0) for n in range(10)]
    bench.put("bench/1m.csv", parts[0])
    bench.put("bench/10m.csv", b"".join(parts))
    entries = {
        "1M rows": partial(fresh_load, bench, "bench/1m.csv", MILLION),
        "10M rows": partial(fresh_load, bench, "bench/10m.csv", 10 * MILLION),
    }
    result = Result("Ten times the rows, and 1,000 rows into a table of 10M", bench.in_turn(entries))
    bench.stack.standins.storage.delete("bench/10m.csv")
    bench.db.run(f"create table bench.empty ({data.ORDERS})")
    bench.settle()
    rounds = count()

    def small_load(table):
        """Half change rows all over the table, and half are new."""
        rows, number = data.orders(1_000, changed_share=1).to_pydict(), next(rounds)
        keys = [*np.random.default_rng(number).choice(10 * MILLION, 500, replace=False), *range(500)]
        rows["order_id"] = [f"ORD-{key:09d}" + (f"-{number}" if n >= 500 else "") for n, key in enumerate(keys)]
        rows["updated_at"] = [datetime(2026, 6, 1, tzinfo=UTC)] * 1_000
        bench.put(f"bench/small-{number}.csv", data.as_csv(data.pa.table(rows)))
        bench.db.run("truncate bench.empty")
        return bench.run("bookshop", "file", key=f"bench/small-{number}.csv", table=table)

    small = {"1,000 rows into an empty table": "bench.empty", "1,000 rows into a table of 10M": TABLE}
    result.figures |= bench.in_turn({name: partial(small_load, table) for name, table in small.items()})
    peaks = [result.figures[name].megabytes for name in entries]
    result.judge("times the time for ten times the rows", result.ratio("10M rows", "1M rows"), at_most=12)
    result.judge("times the memory", peaks[1] / peaks[0], at_most=1.25).judge("MB at the peak", max(peaks), at_most=400)
    return result.judge("times as long into the full table", result.ratio(*reversed(small)), at_most=2)


def formats(bench):
    orders = data.orders(MILLION)
    messy = data.messy(orders)
    bench.put("formats/clean.csv", data.as_csv(orders))
    bench.put("formats/messy.csv", data.as_csv(messy, separator=";"))
    bench.put("formats/a.parquet", as_parquet(orders))
    bench.put("formats/a.jsonl", as_json_lines([COLUMNS, *zip(*orders.to_pydict().values(), strict=True)]))
    bench.put("formats/a.xlsx", data.as_workbook(orders.slice(0, 100_000)))
    good = MILLION - messy["isbn"].to_pylist().count("978-1-0000-0000-0")
    with_isbns = data.ORDERS.replace("isbn text", "isbn bookshop_meta.isbn")
    entries = {
        "Clean CSV": partial(fresh_load, bench, "formats/clean.csv", MILLION),
        "Messy CSV": partial(fresh_load, bench, "formats/messy.csv", good, columns=with_isbns, max_rejected=0.02),
        "Parquet": partial(fresh_load, bench, "formats/a.parquet", MILLION),
        "JSON Lines": partial(fresh_load, bench, "formats/a.jsonl", MILLION),
        "xlsx (100k rows)": partial(fresh_load, bench, "formats/a.xlsx", 100_000),
    }
    result = Result(
        "1M rows in each format; the messy CSV has decimal commas, ISBNs and 1% rejects", bench.in_turn(entries)
    )
    return result.judge("times as long for the messy CSV", result.ratio("Messy CSV", "Clean CSV"), at_most=2)


def dialects(bench):
    entries, widths = {}, dict(zip(COLUMNS, (13, 7, 5, 10, 13, 60, 2, 7, 9, 25), strict=True))
    with gnupg() as gpg:
        keys = {"conn_type": "generic", "password": PASSPHRASE, "extra": {"private_key": gpg.private_key()}}
        bench.environment["AIRFLOW_CONN_BENCH_PGP"] = json.dumps(keys)
        for rows in (MILLION, 3 * MILLION):
            orders = data.orders(rows)
            plain, trailer = data.as_csv(orders), f"TRL,{rows},{pc.sum(orders['unit_price'])}\n".encode()
            files = {
                "Plain CSV": (plain, {}),
                "Another separator": (data.as_csv(orders, separator="~|~"), {"separator": "~|~", "escape": "\\"}),
                "Fixed widths": (data.as_fixed_width(orders, widths), {"widths": widths}),
                "A control row": (plain + trailer, {"control_row": ["TRL", "{rows}", "{unit_price}"]}),
                "PGP": (gpg.encrypt(plain, "-z", "1"), {"pgp_conn_id": "bench_pgp"}),
            }
            for name, (content, options) in files.items():
                bench.put(key := f"dialects/{len(entries)}/orders", content)
                entries[f"{name}, {rows // MILLION}M rows"] = partial(fresh_load, bench, key, rows, **options)
    result = Result("The same rows as their senders declare them", bench.in_turn(entries))
    growth = max(result.figures[f"{n}, 3M rows"].megabytes / result.figures[f"{n}, 1M rows"].megabytes for n in files)
    result.judge("times the memory for three times the rows, at worst", growth, at_most=1.25)
    return result.judge("times as long with PGP", result.ratio("PGP, 1M rows", "Plain CSV, 1M rows"), at_most=1.5)


def history(bench):
    bench.put("history/1.csv", data.as_csv(data.orders(MILLION)))
    bench.put("history/2.csv", data.as_csv(data.orders(MILLION, changed_share=0.1)))
    first = partial(fresh_load, bench, "history/1.csv", MILLION, columns=f"{data.ORDERS}, _load_id bigint")

    def second(**options):
        first(**options)
        bench.settle()
        return bench.run("bookshop", "file", key="history/2.csv", **options)

    def erasing():
        """It comes after the load with history, and so has the most to search."""
        started = time.perf_counter()
        bench.db.erase("customer_id", str(bench.db.one(f"select min(customer_id) from {TABLE}")), TABLE)
        return Figure(time.perf_counter() - started)

    entries = {
        "A first load": first,
        "A first load, with history": partial(first, history=True),
        "A tenth changed": second,
        "A tenth changed, with history": partial(second, history=True),
        "Erasing a customer": erasing,
        "Loading it again, after that": partial(bench.run, "bookshop", "file", key="history/2.csv", reload=True),
    }
    result = Result("1M rows, with their history and an erasure", bench.in_turn(entries))
    for name in ("A first load", "A tenth changed"):
        result.judge(
            f"times as long with history: {name.lower()}", result.ratio(f"{name}, with history", name), at_most=1.5
        )
    return result


def parquet(bench):
    figures = {}
    for rows in (3 * MILLION, MILLION):
        bench.put("parquet/orders.csv", data.as_csv(data.orders(rows)))
        fresh_load(bench, "parquet/orders.csv", rows)
        bench.settle()
        entries = {"Bookshop" if rows == MILLION else "Bookshop, 3M rows": partial(bench.run, "bookshop", "export")}
        if rows == MILLION and bench.with_peers:
            entries["SqlToS3Operator"] = partial(bench.run, "stock", "export")
        figures |= bench.in_turn(entries)
    result = Result("1M rows to Parquet in S3", figures).judge_against(["SqlToS3Operator"], at_least=3)
    growth = figures["Bookshop, 3M rows"].megabytes / figures["Bookshop"].megabytes
    return result.judge("times the memory for three times the rows", growth, at_most=1.25)
