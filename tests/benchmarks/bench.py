"""The benchmark's stack, and the measuring of contenders on it."""

import json
import re
import statistics
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rich.console import Console

from bookshop_ingest.ledger import schema
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.storage import BUCKET
from tests.benchmarks import last_release
from tests.benchmarks.distance import at_a_distance
from tests.support.database import Database

CONTENDERS = Path(__file__).parent / "contenders"
PEER_PACKAGES = {
    "dlt": ["dlt[postgres]", "adbc-driver-postgresql", "boto3", "pyarrow", "connectorx", "sqlalchemy", "pymysql"],
    "duckdb": [
        "duckdb==1.5.5",
        *(f"duckdb-extension-{name}-scanner==1.5.5" for name in ("postgres", "mysql")),
        "boto3",
    ],
    "stock": [
        "apache-airflow==3.4.1",
        *(f"apache-airflow-providers-{name}" for name in ("amazon", "http", "postgres")),
        "pandas",
        "pyarrow",
    ],
}
PROGRESS = Console(stderr=True)
TABLE = "bench.orders"
# The last release runs the same script as this one, on its own source.
RELEASED = "released"


@dataclass(frozen=True)
class Figure:
    seconds: float
    megabytes: float | None = None

    @classmethod
    def median(cls, figures):
        peaks = [figure.megabytes for figure in figures if figure.megabytes]
        return cls(statistics.median(figure.seconds for figure in figures), max(peaks, default=None))


@dataclass
class Result:
    title: str
    figures: dict[str, Figure]
    verdicts: list[str] = field(default_factory=list)

    def ratio(self, numerator, denominator):
        return self.figures[numerator].seconds / self.figures[denominator].seconds

    def judge(self, claim, value, *, at_least=None, at_most=None):
        is_met = value >= at_least if at_most is None else value <= at_most
        target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
        self.verdicts.append(f"{'met   ' if is_met else 'MISSED'} {claim}: {round(value, 2):g} (target: {target})")
        return self

    def judge_against(self, peers, *, at_least, own="Bookshop"):
        """By the fastest of these peers that ran."""
        if ran := [peer for peer in peers if peer in self.figures]:
            fastest = min(ran, key=lambda peer: self.figures[peer].seconds)
            self.judge(f"{own}: times as fast as {fastest}", self.ratio(fastest, own), at_least=at_least)
        return self

    def judge_against_release(self):
        return self.judge_against([last_release.NAME], at_least=1)

    def __str__(self):
        lines = [
            f"  {name:<44}{figure.seconds:8.3f} s" + (f"{figure.megabytes:7.0f} MB" if figure.megabytes else "")
            for name, figure in self.figures.items()
        ]
        return "\n".join([self.title, *lines, *(f"  {verdict}" for verdict in self.verdicts), ""])


class Bench:
    def __init__(self, project, stack, *, runs, with_peers):
        self.project, self.stack, self.runs, self.with_peers = project, stack, runs, with_peers
        self.db = Database(stack.warehouse)
        self.put = stack.standins.storage.put
        with self.db.connect(autocommit=True) as connection:
            schema.upgrade_ledger(connection)
        url = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**stack.warehouse)
        api_url = f"http://127.0.0.1:{stack.standins.ports.web}/api/"
        self.environment = project.environment(personal=False) | {
            **{f"AIRFLOW_CONN_{name.upper()}": json.dumps(c) for name, c in stack.settings["connections"].items()},
            "AIRFLOW_HOME": str(stack.folder / "contenders"),
            "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
            "AIRFLOW_CONN_STOCK_POSTGRES": url,
            "AIRFLOW_CONN_STOCK_HTTP": json.dumps({"conn_type": "http", "host": api_url}),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{stack.standins.ports.s3}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "API_TOKEN": TOKEN,
            "API_URL": api_url,
            "BUCKET": BUCKET,
            "WAREHOUSE_URL": url,
            "DLT_DATA_DIR": str(stack.folder / "dlt"),
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DATA_WRITER__DISABLE_COMPRESSION": "true",
            "DATA_WRITER__BUFFER_MAX_ITEMS": "50000",
        }

    @contextmanager
    def at_a_distance(self):
        """Within this, contenders find S3 30 ms away, and the warehouse 2 ms."""
        near, ports = self.environment, [self.stack.standins.ports.s3, self.stack.warehouse["port"]]
        with at_a_distance(ports[0], 0.03) as s3, at_a_distance(ports[1], 0.002) as warehouse:
            far = {str(ports[0]): str(s3), str(ports[1]): str(warehouse)}
            port = re.compile(rf"\b({'|'.join(far)})\b")
            self.environment = {name: port.sub(lambda found: far[found[0]], value) for name, value in near.items()}
            try:
                yield
            finally:
                self.environment = near

    def in_turn(self, entries):
        """The median of each entry, a function that returns a figure. They take turns, to share any noise."""
        figures = {name: [] for name in entries}
        for _ in range(self.runs):
            for name, entry in entries.items():
                with PROGRESS.status(name, refresh_per_second=1):
                    figures[name].append(entry())
        return {name: Figure.median(each) for name, each in figures.items()}

    def present(self, contenders):
        """Those that take part, by their names."""
        absent = set() if self.with_peers else set(PEER_PACKAGES)
        if not self._released_source:
            absent.add(RELEASED)
        return {name: each for name, each in contenders.items() if each.script not in absent}

    @cached_property
    def _released_source(self):
        return last_release.unpacked(self.project.root)

    def new_table(self, columns, contender="bookshop"):
        """It has no history in the ledger, whatever earlier runs have loaded."""
        self.db.run("drop schema if exists bench, bookshop_meta cascade")
        with self.db.connect(autocommit=True) as connection:
            if contender == RELEASED:
                last_release.create_ledger(self._released_source, self.environment)
            else:
                schema.upgrade_ledger(connection)
            connection.execute(f"create schema bench; create table {TABLE} ({columns})")

    def settle(self):
        """Leave no writes behind for the next contender to pay for."""
        self.db.run("vacuum analyze")
        with self.stack.postgres.as_superuser() as connection:
            connection.execute("checkpoint")

    def run(self, contender, job, **arguments):
        environment = self.environment
        if contender == RELEASED:
            contender, environment = "bookshop", last_release.on_path(self._released_source, environment)
        command = [
            self._python(contender),
            CONTENDERS / f"run_{contender}.py",
            job,
            json.dumps({"table": TABLE} | arguments),
        ]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=self.stack.folder)
        if finished.returncode:
            raise RuntimeError(f"{contender} failed:\n{finished.stdout[-2000:]}\n{finished.stderr[-3000:]}")
        return Figure(*json.loads(finished.stdout.splitlines()[-1]))

    def fingerprint(self, columns):
        return self.db.run(f"select count(*), sum(hashtextextended(row({', '.join(columns)})::text, 0)) from {TABLE}")[
            0
        ]

    def _python(self, contender):
        if contender not in PEER_PACKAGES:
            return sys.executable
        home, uv = self.project.root / ".bookshop/peers" / contender, [sys.executable, "-m", "uv", "--quiet"]
        wanted, stamp = " ".join(PEER_PACKAGES[contender]), home / "installed"
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {contender} in an environment of its own …", file=sys.stderr)
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, home], check=True)
            subprocess.run(
                [*uv, "pip", "install", "--compile-bytecode", "--python", home, *PEER_PACKAGES[contender]], check=True
            )
            stamp.write_text(wanted)
        return home / "bin/python"
