"""Loads from the API."""

from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from bookshop_local.standin.api import Faults
from bookshop_local.standin.collection import Collection
from tests.benchmarks import data, last_release
from tests.benchmarks.bench import RELEASED, TABLE, Result
from tests.benchmarks.contest import Contender, contest, fresh_load

LINES = f"""
create table if not exists {TABLE}__lines (
    order_id text references {TABLE}, _position integer, sku text, quantity integer, primary key (order_id, _position)
)
"""


def serve(bench, records):
    collections = bench.stack.standins.api.collections
    collections["bench"], collections["one-bench"] = (
        Collection("order_id", records),
        Collection("order_id", records[:1]),
    )


def api(bench):
    serve(bench, data.orders(300_000).to_pylist())
    contenders = {
        "Bookshop": Contender("bookshop", "api", {"until_param": ""}),
        last_release.NAME: Contender(RELEASED, "api", {"until_param": ""}),
        "dlt": Contender("dlt", "api"),
        "Stock operators": Contender("stock", "api"),
    }
    result = contest(bench, "300k API records, 1,000 a page, by one cursor", contenders, endpoint="bench")
    return result.judge_against(["dlt", "Stock operators"], at_least=5).judge_against_release()


def children(bench):
    orders = data.orders(100_000).to_pylist()
    lines = lambda order: [{"sku": f"{order['isbn']}-{n}", "quantity": n + 1} for n in range(3)]  # noqa: E731
    serve(bench, [order | {"lines": lines(order)} for order in orders])
    (file := bench.stack.folder / "lines.sql").write_text(LINES)
    contenders = {
        "Bookshop": Contender("bookshop", "api", {"until_param": "", "children": {"lines": str(file)}}),
        "dlt": Contender("dlt", "api", {"nesting": 1}),
    }

    def same_lines(contender):
        return bench.db.run(f"select count(*), sum(hashtextextended(sku, quantity)) from {TABLE}__lines")[0]

    title = "100k orders with three lines each, into two tables"
    return contest(bench, title, contenders, check=same_lines, endpoint="bench").judge_against(["dlt"], at_least=3)


def requests(bench):
    shop, now = bench.stack.standins.api, datetime.now(UTC)
    ages = np.random.default_rng(0).uniform(1, 3 * 365, 1_050).tolist()
    orders = data.orders(len(ages)).to_pylist()
    serve(bench, [order | {"updated_at": now - timedelta(days=age)} for order, age in zip(orders, ages, strict=True)])
    result, counts = Result("Requests for an endpoint of 11 pages", {}), {"first": [], "quiet": []}
    for paging in ("cursor", "link", "page", "offset"):
        for until in ("", "until"):
            bench.new_table(data.ORDERS)
            endpoint = "bench?limit=100" + "&paging=link" * (paging == "link")
            for night in counts.values():
                before = shop.requests
                bench.run("bookshop", "api", endpoint=endpoint, paging=paging, until_param=until)
                night.append(shop.requests - before)
            assert bench.db.one(f"select count(*) from {TABLE}") == len(orders)
            name = paging + ", with until_param" * bool(until)
            result.verdicts.append(f"       {name}: {counts['first'][-1]}, and {counts['quiet'][-1]} on a quiet night")
    result.judge("requests at most", max(counts["first"]), at_most=25)
    return result.judge("on a quiet night", max(counts["quiet"]), at_most=2)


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
        result.judge(f"times one cursor ({name.split(', ')[1]})", result.ratio("One cursor", name), at_least=7)
    return result
