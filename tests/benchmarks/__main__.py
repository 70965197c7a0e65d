"""`./dev bench`. docs/performance.md gives the method. It exits 0 whatever the ratios are."""

import argparse
import signal
from pathlib import Path

from bookshop_local.project import Project
from bookshop_local.stack import throwaway
from tests.benchmarks import airflow_parts, apis, databases, files, page, shapes
from tests.benchmarks.bench import Bench
from tests.benchmarks.chart import chart

WORKLOADS = {
    workload.__name__: workload
    for group in (
        [files.first_load, files.changed_file, files.resent_file, files.far_first_load, files.far_changed_file],
        [files.first_customers, files.resent_customers, files.downloads, files.safeguards],
        [files.small_files, files.awkward_files, files.periods, files.dialects, files.history, files.parquet],
        [
            databases.from_postgresql,
            databases.from_mariadb,
            databases.mirror,
            databases.many_tables,
            databases.mirror_memory,
        ],
        [apis.api, apis.children, apis.latency, apis.requests],
        [files.many_files, files.onix, files.scale, files.formats, shapes.shapes],
        [airflow_parts.parse, airflow_parts.dbt, airflow_parts.imports, airflow_parts.listener],
        [airflow_parts.sweep, airflow_parts.relay, page.page, airflow_parts.triggerer],
    )
    for workload in group
}

parser = argparse.ArgumentParser(prog="./dev bench", description="Times Bookshop beside its peers.")
parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)} (default: all)")
parser.add_argument("--runs", type=int, default=3, help="how many runs the median is taken of (default: 3)")
parser.add_argument("--no-peers", action="store_true", help="leave out DuckDB, dlt and the stock operators")
parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the workloads that have peers")
arguments = parser.parse_args()
if unknown := set(arguments.workloads) - WORKLOADS.keys():
    parser.error(f"no such workload: {', '.join(unknown)}")

signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it still stops what it started.
results = []
for name in arguments.workloads or WORKLOADS:
    # A stack for each, so that none inherits another's tables or memory.
    with throwaway(project := Project.find()) as stack:
        results.append(WORKLOADS[name](Bench(project, stack, runs=arguments.runs, with_peers=not arguments.no_peers)))
    print(results[-1], flush=True)
if arguments.chart:
    arguments.chart.write_text(chart([result for result in results if {"dlt", "A plain loop"} & result.figures.keys()]))
