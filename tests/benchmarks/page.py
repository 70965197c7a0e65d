"""The page's views, on a short ledger and on a long one."""

import time
from functools import partial

import httpx

from tests.benchmarks.airflow_parts import cluster
from tests.benchmarks.bench import Figure, Result

# Load 1 has half of all the rejects, and each tenth load has some.
FILL = """
truncate bookshop_meta.loads, bookshop_meta.rejects, bookshop_meta.table_status;
insert into bookshop_meta.loads (load_id, table_name, source, outcome, started_at, read, rejected, has_rejects,
                                 reject_causes, dag_id, run_id, task_id, map_index, try_number)
select n, 'raw.t' || n / 10 % 3, 's3://bucket/' || n, case when n = 2 then 'refused' else 'success' end, now(), 100,
       (n % 10 = 1)::integer, n % 10 = 1, '[{{"column": "isbn", "reason": "fails the ISBN checksum", "count": 1}}]',
       'bench_chain', 'run' || n, 'load', -1, 1
from generate_series(1, {loads}) n;
insert into bookshop_meta.rejects
select case when n % 2 = 0 then 1 else n * 5 % {loads} / 10 * 10 + 1 end, n, 0,
       'isbn', '123', 'fails', '{{"isbn": "123"}}'
from generate_series(1, {rejects}) n;
insert into bookshop_meta.table_status
select table_name, dag_id, max(load_id), now(), '{{}}' from bookshop_meta.loads group by 1, 2;
analyze;
"""
VIEWS = {
    "Overview": "",
    "A table": "table?name=raw.t0",
    "A table, filtered": "table?name=raw.t0&outcome=refused",
    "A table, one source": "table?name=raw.t0&source=s3://bucket/1",
    "A load": "load?id=1",
    "A load's rejects": "load?id=1&cause=0&after=10",
    "A task": "task?dag_id=bench_chain&run_id=run1&task_id=load",
}


def page(bench):
    result = Result("The page, with 100 loads and rejects, and with 100,000 loads and 1M rejects", {})
    with cluster(bench, "bench_chain") as airflow, httpx.Client(base_url=f"{airflow.url}/bookshop/") as http:
        http.headers["Authorization"] = f"Bearer {airflow.token()}"

        def visit(path):
            started = time.perf_counter()
            for _ in range(10):
                http.get(path).raise_for_status()
            return Figure((time.perf_counter() - started) / 10)

        for size, loads, rejects in (("short", 100, 100), ("long", 100_000, 1_000_000)):
            bench.db.run(FILL.format(loads=loads, rejects=rejects))
            bench.settle()
            result.figures |= bench.in_turn({f"{name}, {size}": partial(visit, path) for name, path in VIEWS.items()})
    worst = max(result.ratio(f"{name}, long", f"{name}, short") for name in VIEWS)
    return result.judge("times as long, at worst", worst, at_most=3)
