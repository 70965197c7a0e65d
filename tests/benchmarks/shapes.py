"""Tables unlike the orders, through each way in. These have no target: they show where the loader is weakest."""

import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tests.benchmarks import data
from tests.benchmarks.bench import TABLE, Figure, Result
from tests.benchmarks.contest import COLUMNS, fresh_load
from tests.support.files import as_json, as_json_lines, as_xlsx, as_zip


@dataclass(frozen=True)
class Shape:
    columns: str
    content: bytes
    rows: int
    options: dict = field(default_factory=dict)
    copy_can_read_it: bool = False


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
    content = data.as_csv(pa.table({"id": np.arange(50_000), **columns}))
    return Shape(f"id integer primary key, {ddl}", content, 50_000, copy_can_read_it=True)


def long_text():
    chance = np.random.default_rng(0)
    words = np.array(["the", "quiet,", '"salt"', "orchard\n", "café", *(f"word{n}" for n in range(2_000))])
    texts = [" ".join(chance.choice(words, 600)) for _ in range(20_000)]
    content = data.as_csv(pa.table({"id": np.arange(20_000), "body": texts}))
    return Shape("id integer primary key, body text", content, 20_000, copy_can_read_it=True)


def uuid_key():
    chance, size = np.random.default_rng(0), 500_000
    keys = [str(uuid.UUID(bytes=chance.bytes(16))) for _ in range(size // 4)]
    table = pa.table({"id": np.repeat(keys, 4), "line": np.arange(size) % 4, "score": chance.random(size)})
    columns = "id uuid, line integer, score float8, primary key (id, line)"
    return Shape(columns, data.as_csv(table), size, copy_can_read_it=True)


def local_times():
    moments = pa.array(data.START + np.arange(500_000) * 13, pa.timestamp("s"))
    table = pa.table({"id": np.arange(500_000), "at": pa.compute.strftime(moments, "%d/%m/%Y %H:%M:%S")})
    return Shape("id integer primary key, at timestamptz", data.as_csv(table), 500_000, {"date_order": "dmy"})


def nested_json():
    rows = [
        (n, {"id": n % 999, "address": {"city": "Leeds"}}, [{"sku": n, "qty": 2}] * 3, ["a", "b"], n)
        for n in range(200_000)
    ]
    content = as_json_lines([("id", "customer", "lines", "tags", "other"), *rows])
    return Shape("id integer primary key, customer jsonb, lines jsonb, tags text[], _extra jsonb", content, 200_000)


def json_list():
    orders = data.orders(200_000)
    return Shape(data.ORDERS, as_json([COLUMNS, *zip(*orders.to_pydict().values(), strict=True)]), 200_000)


def zip_of_depots():
    members = {f"depot{n}.csv": data.as_csv(data.orders(1_000, first=1_000 * n)) for n in range(200)}
    return Shape(f"{data.ORDERS}, depot text", as_zip(members), 200_000, {"member": "{depot}.csv"})


def sheets_with_totals():
    sales = [(f"Book {n}", n % 7 + 1, n % 50 + 0.5) for n in range(2_500)]
    total = ("Total", *(sum(row[column] for row in sales) for column in (1, 2)))
    workbook = as_xlsx(*[[("Sales report",), (), ("Title", "Copies", "Amount"), *sales, total]] * 40)
    columns = "branch text, title text, copies integer, amount numeric(12, 2), primary key (branch, title)"
    return Shape(columns, workbook, 100_000, {"sheet": "{branch}"})


def code_page_without_key():
    orders = data.orders(500_000)
    orders = orders.set_column(5, "title", pa.compute.binary_join_element_wise("Café", orders["title"], " "))
    content = data.as_csv(orders, separator="|").decode().encode("cp1252", "replace")
    columns = data.ORDERS.replace(" primary key", "") + ", _load_id bigint"
    return Shape(columns, content, 500_000, {"encoding": "cp1252"})


SHAPES = {
    "200 columns": wide,
    "Long text": long_text,
    "UUID and composite key": uuid_key,
    "Day-first times": local_times,
    "Nested JSON": nested_json,
    "An indented JSON list": json_list,
    "A zip of 200 files": zip_of_depots,
    "40 sheets with totals": sheets_with_totals,
    "Windows-1252, no key": code_page_without_key,
    "Ten rows": lambda: Shape(data.ORDERS, data.as_csv(data.orders(10)), 10, copy_can_read_it=True),
}


def command(bench, path, shape):
    """From the shell, so this one includes starting Python and reading the connection."""
    bench.new_table(shape.columns)
    bench.settle()
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "bookshop_local", "load", path, "--table", TABLE]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in shape.options.items()]
    subprocess.run(arguments, env=bench.environment, check=True, capture_output=True)
    return Figure(time.perf_counter() - started)


def bare_copy(bench, columns):
    bench.new_table(columns)
    bench.settle()
    return bench.run("copy", "file", key="shapes/file")


def shapes(bench):
    result = Result("Other shapes", {})
    for name, make in SHAPES.items():
        shape = make()
        bench.put("shapes/file", shape.content)
        (path := bench.stack.folder / "shape").write_bytes(shape.content)
        load = partial(fresh_load, bench, "shapes/file", shape.rows, columns=shape.columns, **shape.options)
        entries = {
            "operator": load,
            "operator, again": partial(bench.run, "bookshop", "file", key="shapes/file", reload=True, **shape.options),
            "hook": partial(load, job="hook"),
            "command": partial(command, bench, path, shape),
        }
        if shape.copy_can_read_it:
            entries["bare COPY"] = partial(bare_copy, bench, shape.columns)
        result.figures |= bench.in_turn({f"{name}: {way}": entry for way, entry in entries.items()})
    # The command took this long for ten rows in Bookshop 1.1, when it imported Airflow.
    return result.judge(
        "seconds for the command to load ten rows", result.figures["Ten rows: command"].seconds, at_most=2.1 / 2
    )
