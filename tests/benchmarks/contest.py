"""One job, done by Bookshop and by its peers."""

import shutil
from dataclasses import dataclass, field
from functools import partial

from tests.benchmarks import data
from tests.benchmarks.bench import TABLE, Result

COLUMNS = data.orders(1).column_names


@dataclass(frozen=True)
class Contender:
    """A job of one of the scripts in ./contenders, with its own settings."""

    script: str
    job: str
    settings: dict = field(default_factory=dict)


def contest(bench, title, contenders, *, layout=data.OF_ORDERS, before=None, check=None, **arguments):
    """Each contender does the job, and all must end with the same rows.

    :param before: the arguments of a job that is done first, and not timed
    :param check: given a contender, returns more that must be the same for all
    """
    tables = set()

    def entry(contender):
        run = partial(bench.run, contender.script, contender.job, **contender.settings)
        bench.new_table(layout.columns, contender.script)
        if contender.script == "dlt":
            # dlt makes its own tables. It loads a few rows first, so that doing so is not timed.
            shutil.rmtree(bench.environment["DLT_DATA_DIR"], ignore_errors=True)
            bench.db.run("drop schema if exists bench, bench_staging cascade")
            run(**{name: f"one-{value}" for name, value in arguments.items()})
            for (name,) in bench.db.run("select tablename from pg_tables where schemaname = 'bench'"):
                if name.startswith("orders"):
                    bench.db.run(f"truncate bench.{name}")
        if before:
            run(**before)
        bench.settle()
        figure = run(**arguments)
        tables.add((bench.fingerprint(layout.rows(1).column_names), check and check(contender)))
        return figure

    if (key := arguments.get("key")) and any(each.script == "dlt" for each in contenders.values()):
        bench.put(f"one-{key}", data.as_csv(layout.rows(100)))
    chosen = bench.present(contenders)
    # A new server is slow until it has WAL files to reuse, which would count against whoever goes first.
    entry(next(iter(chosen.values())))
    result = Result(title, bench.in_turn({name: partial(entry, each) for name, each in chosen.items()}))
    assert len(tables) == 1, f"The contenders' tables differ: {tables}"
    return result


def fresh_load(bench, key, expected, *, columns=data.ORDERS, job="file", **options):
    bench.new_table(columns)
    bench.settle()
    figure = bench.run("bookshop", job, **{"endpoint" if job == "api" else "key": key}, **options)
    assert bench.db.one(f"select count(*) from {TABLE}") == expected
    return figure
