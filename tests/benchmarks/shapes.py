"""Tables unlike the orders, through each way in. These have no target: they show where the loader is weakest."""

import subprocess
import sys
import time
import uuid
from functools import partial

import numpy as np
import pyarrow as pa

from tests.benchmarks import data
from tests.benchmarks.bench import TABLE, Figure, Result
from tests.benchmarks.contest import fresh_load
from tests.support.files import as_json_lines


def wide():
    chance, kinds = np.random.default_rng(0), ["integer", "numeric(10, 2)", "text", "date"] * 50
    make = {
        "integer": lambda n: n,
        "numeric(10, 2)": lambda n: [f"{each / 100:.2f}" for each in n.tolist()],
        "text": lambda n: data.text(n),
        "date": lambda n: pa.array((n % 20_000).astype(np.int32), pa.date32()),
    }
    columns = {f"c{position}": make[kind](chance.integers(10**6, size=50_000)) for position, kind in enumerate(kinds)}
    ddl = ", ".join(f"{name} {kind}" for name, kind in zip(columns, kinds, strict=True))
    return f"id integer primary key, {ddl}", data.as_csv(pa.table({"id": np.arange(50_000), **columns})), 50_000


def long_text():
    chance = np.random.default_rng(0)
    words = np.array(["the", "quiet,", '"salt"', "orchard\n", "café", *(f"word{n}" for n in range(2_000))])
    texts = [" ".join(chance.choice(words, 600)) for _ in range(20_000)]
    return "id integer primary key, body text", data.as_csv(pa.table({"id": np.arange(20_000), "body": texts})), 20_000


def uuid_key():
    chance, size = np.random.default_rng(0), 500_000
    keys = [str(uuid.UUID(bytes=chance.bytes(16))) for _ in range(size // 4)]
    table = pa.table({"id": np.repeat(keys, 4), "line": np.arange(size) % 4, "score": chance.random(size)})
    return "id uuid, line integer, score float8, primary key (id, line)", data.as_csv(table), size


def local_times():
    moments = pa.array(data.START + np.arange(500_000) * 13, pa.timestamp("s"))
    table = pa.table({"id": np.arange(500_000), "at": pa.compute.strftime(moments, "%d/%m/%Y %H:%M:%S")})
    return "id integer primary key, at timestamptz", data.as_csv(table), 500_000


def nested_json():
    rows = [
        (n, {"id": n % 999, "address": {"city": "Leeds"}}, [{"sku": n, "qty": 2}] * 3, ["a", "b"], n)
        for n in range(200_000)
    ]
    content = as_json_lines([("id", "customer", "lines", "tags", "other"), *rows])
    return "id integer primary key, customer jsonb, lines jsonb, tags text[], _extra jsonb", content, 200_000


SHAPES = {
    "200 columns": wide,
    "Long text": long_text,
    "UUID and composite key": uuid_key,
    "Day-first times": local_times,
    "Nested JSON": nested_json,
    "Ten rows": lambda: (data.ORDERS, data.as_csv(data.orders(10)), 10),
}


def command(bench, path, columns):
    """From the shell, so this one includes starting Python and reading the connection."""
    bench.new_table(columns)
    bench.settle()
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "bookshop_local", "load", path, "--table", TABLE, "--date-order", "dmy"]
    subprocess.run(arguments, env=bench.environment, check=True, capture_output=True)
    return Figure(time.perf_counter() - started)


def bare_copy(bench, columns):
    bench.new_table(columns)
    bench.settle()
    return bench.run("copy", "file", key="shapes/file")


def shapes(bench):
    result = Result("Other shapes", {})
    for name, make in SHAPES.items():
        columns, content, rows = make()
        bench.put("shapes/file", content)
        (path := bench.stack.folder / "shape").write_bytes(content)
        load = partial(fresh_load, bench, "shapes/file", rows, columns=columns, date_order="dmy")
        entries = {
            "operator": load,
            "operator, again": partial(bench.run, "bookshop", "file", key="shapes/file", reload=True, date_order="dmy"),
            "hook": partial(load, job="hook"),
            "command": partial(command, bench, path, columns),
        }
        if name not in ("Nested JSON", "Day-first times"):
            entries["bare COPY"] = partial(bare_copy, bench, columns)
        result.figures |= bench.in_turn({f"{name}: {way}": entry for way, entry in entries.items()})
    # The command took this long for ten rows in Bookshop 1.1, when it imported Airflow.
    return result.judge(
        "seconds for the command to load ten rows", result.figures["Ten rows: command"].seconds, at_most=2.1 / 2
    )
