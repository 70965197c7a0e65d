"""Loads from files and from the API."""

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

import numpy as np

from bookshop_local.standin.api import Faults
from bookshop_local.standin.collection import Collection
from tests.benchmarks import data
from tests.benchmarks.bench import TABLE, Result
from tests.support.files import as_json_lines, as_parquet

MILLION = 1_000_000
COLUMNS = data.orders(1).column_names
NAMES = {"bookshop": "Bookshop", "copy": "Bare COPY", "dlt": "dlt", "stock": "Stock operators"}


def contest(bench, title, contenders, job, *, before=None, **arguments):
    """Each contender does the job, and all must end with the same table."""
    tables = set()
    bench.put("one", data.as_csv(data.orders(1)))
    bench.stack.standins.api.collections["one"] = Collection("order_id", data.orders(1).to_pylist())

    def entry(contender):
        if contender == "dlt":
            bench.new_dlt_table(job, **dict.fromkeys(arguments, "one"))
        else:
            bench.new_table(data.ORDERS)
        if before:
            bench.run(contender, job, **before)
        bench.settle()
        figure = bench.run(
            contender, job, **arguments, **({"until_param": ""} if (contender, job) == ("bookshop", "api") else {})
        )
        tables.add(bench.fingerprint(COLUMNS))
        return figure

    result = Result(title, bench.in_turn({NAMES[each]: partial(entry, each) for each in contenders}))
    assert len(tables) == 1, f"The contenders' tables differ: {tables}"
    if peers := [NAMES[each] for each in contenders if each in ("dlt", "stock")]:
        result.judge(
            "times as fast as the fastest peer", min(result.ratio(peer, "Bookshop") for peer in peers), at_least=5
        )
    return result


def fresh_load(bench, key, expected, *, columns=data.ORDERS, job="file", **options):
    bench.new_table(columns)
    bench.settle()
    figure = bench.run("bookshop", job, **{"endpoint" if job == "api" else "key": key}, **options)
    assert bench.db.one(f"select count(*) from {TABLE}") == expected
    return figure


def first_load(bench):
    bench.put("bench/orders.csv", data.as_csv(data.orders(MILLION)))
    contenders = ["bookshop", "copy", *bench.peers("dlt", "stock")]
    result = contest(
        bench, "A 1M-row CSV from S3 into an empty keyed table", contenders, "file", key="bench/orders.csv"
    )
    return result.judge("times a bare COPY", result.ratio("Bookshop", "Bare COPY"), at_most=1.25)


def changed_file(bench):
    bench.put("bench/orders.csv", data.as_csv(data.orders(MILLION)))
    bench.put("bench/update.csv", data.as_csv(data.orders(MILLION, changed_share=0.1)))
    title, contenders = "The same file with a tenth changed, into the full table", ["bookshop", *bench.peers("dlt")]
    return contest(bench, title, contenders, "file", before={"key": "bench/orders.csv"}, key="bench/update.csv")


def api(bench):
    bench.stack.standins.api.collections["bench"] = Collection("order_id", data.orders(300_000).to_pylist())
    title, contenders = "300k API records, 1,000 a page, by one cursor", ["bookshop", *bench.peers("dlt", "stock")]
    return contest(bench, title, contenders, "api", endpoint="bench")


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


def latency(bench):
    shop, size = bench.stack.standins.api, 40_000
    now, chance = datetime.now(UTC), np.random.default_rng(0)
    ages = {"even": chance.uniform(0, 3 * 365, size), "recent": chance.exponential(45, size)}
    for name, days in ages.items():
        records = zip(data.orders(size).to_pylist(), days.tolist(), strict=True)
        shop.collections[name] = Collection(
            "order_id", (r | {"updated_at": now - timedelta(days=age)} for r, age in records)
        )
    entries = {
        "One cursor": ("even", ""),
        "Windows, records spread over three years": ("even", "until"),
        "Windows, most records recent": ("recent", "until"),
    }
    shop.faults = Faults(latency=0.05)
    loads = {
        name: partial(fresh_load, bench, f"{source}?limit=100", size, job="api", until_param=until)
        for name, (source, until) in entries.items()
    }
    result = Result("40k API records, 100 a page, at 50 ms a request", bench.in_turn(loads))
    shop.faults = Faults()
    for name in list(entries)[1:]:
        result.judge(f"times one cursor ({name.split(', ')[1]})", result.ratio("One cursor", name), at_least=4)
    return result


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


def small_files(bench):
    for number in range(500):
        bench.put(f"small/{number:03d}.csv", data.as_csv(data.orders(100, first=100 * number)))
    entries = {
        "First run": partial(fresh_load, bench, "small/", 50_000),
        "Nothing new": partial(bench.run, "bookshop", "file", key="small/"),
    }
    result = Result("500 files of 100 rows under one prefix", bench.in_turn(entries))
    return result.judge("times as fast with nothing new", result.ratio(*entries), at_least=20)
