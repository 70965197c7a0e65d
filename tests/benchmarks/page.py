"""The page's views, on a short ledger and on a long one."""

import time
from functools import partial

import httpx

from tests.benchmarks.airflow_parts import cluster
from tests.benchmarks.bench import Figure, Result

# Ten feeds take turns, with a run for each load. Load 1 has half of all the rejects, and each seventh load has some.
FILL = """
truncate bookshop_meta.tables, bookshop_meta.loads, bookshop_meta.rejects, bookshop_meta.table_status
    restart identity cascade;
insert into bookshop_meta.tables (name) select 'raw.t' || n from generate_series(1, 10) n;
insert into bookshop_meta.feeds (table_id, digest, conn_id, location, pattern, selector, last_arrival_at)
select n, n, 'storage', 'feed' || n, '*', '', now() from generate_series(1, 10) n;
insert into bookshop_meta.feed_runs (feed_id, source, outcome, finished_at,
                                     dag_id, run_id, task_id, map_index, try_number)
select (n - 1) % 10 + 1, 's3://bucket/', 'success', now(), 'bench_chain', 'run' || n, 'load' || (n - 1) % 10, -1, 1
from generate_series(1, {loads}) n;
insert into bookshop_meta.loads (load_id, feed_run_id, feed_id, table_id, table_name, source, outcome, error,
                                 started_at, read, rejected, has_rejects, reject_causes,
                                 dag_id, run_id, task_id, map_index, try_number)
select n, n, feed_id, feed_id, 'raw.t' || feed_id, 's3://bucket/file-' || n || '.csv',
       case when n = 11 then 'refused' else 'success' end, case when n = 11 then 'No' end, now(), 100,
       (n % 7 = 1)::integer, n % 7 = 1, '[{{"column": "isbn", "reason": "fails the ISBN checksum", "count": 1}}]',
       dag_id, run_id, task_id, -1, 1
from bookshop_meta.feed_runs, lateral (select feed_run_id as n) as number;
insert into bookshop_meta.rejects (load_id, row_number, cause, column_name, value, reason, raw, identity)
select case when n % 2 = 0 then 1 else n * 5 % {loads} / 7 * 7 + 1 end, n, 0, 'isbn', isbn, 'fails',
       json_build_object('isbn', isbn, 'title', 'A title of the usual length', 'price', '9.99'), array[isbn]
from generate_series(1, {rejects}) n, lateral (select (9780000000000 + n)::text) as value (isbn)
order by 1, 2;
insert into bookshop_meta.table_status
select table_name, dag_id, max(load_id), now(), '{{}}' from bookshop_meta.loads group by 1, 2;
analyze;
"""
VIEWS = {
    "Overview": "",
    "A feed": "feed?id=1",
    "A table": "table?name=raw.t1",
    "A table, filtered": "table?name=raw.t1&outcome=refused",
    "A table, one source": "table?name=raw.t1&source=s3://bucket/file-1.csv",
    "A load": "load?id=1",
    "A load's rejects": "load?id=1&cause=0&after=10",
    "A task": "task?dag_id=bench_chain&run_id=run1&task_id=load0",
    "Search for a file": "search?text=file-71.csv",
    "Search for an ISBN": "search?text=978-0000000042",
    "Search for a common value": "search?text=978",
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
