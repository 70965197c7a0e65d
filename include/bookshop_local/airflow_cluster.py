"""Airflow's four processes on loopback, and its REST API."""

from __future__ import annotations

import base64
import json
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx

from bookshop_local.errors import CommandError
from bookshop_local.ports import free_port
from bookshop_local.postgres import Postgres
from bookshop_local.processes import Process, stop, wait_until
from bookshop_local.project import Project
from bookshop_marts.project_root import PROJECT_SETTING

COMPONENTS = {
    "api-server": ["api-server"],
    "dag-processor": ["dag-processor"],
    # Their log servers would listen on every interface.
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}


class AirflowCluster:
    """One local Airflow. As a context manager, it stops its processes on leaving.

    :param environment: settings, which win over those that the cluster needs to run locally
    :param database: the name of Airflow's own database, and of its user
    """

    def __init__(
        self,
        project: Project,
        home: Path,
        postgres: Postgres,
        environment: Mapping[str, str],
        preferred_port: int = 0,
        *,
        database: str = "airflow",
    ) -> None:
        self.home = home
        self.database = database
        self.postgres = postgres
        self.port = free_port(preferred_port)
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes: dict[str, Process] = {}
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.password = self._secret("password", 8)
        self.environment = {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(project.root / "dags"),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(project.root / "plugins"),
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(self._secret("fernet", 16).encode()).decode(),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            # With psycopg 3 here, Airflow's asset graphs answer 500.
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{self.database_address}",
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API__SECRET_KEY": self._secret("api", 32),
            "AIRFLOW__API_AUTH__JWT_SECRET": self._secret("jwt", 32),
            "AIRFLOW__COSMOS__CACHE_DIR": str(home / "cosmos"),
            **environment,
            PROJECT_SETTING: str(project.root),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(project.root), environment.get("PYTHONPATH")])),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.processes)

    @property
    def database_address(self) -> str:
        return f"{self.database}:{self._secret('database', 16)}@127.0.0.1:{self.postgres.port}/{self.database}"

    def prepare(self, settings: Mapping[str, Any]) -> None:
        """Create or migrate Airflow's database, and apply the connections, pools and variables in these settings."""
        self.postgres.ensure_database(self.database, self.database, self._secret("database", 16))
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(["admin", "viewer"], self.password)))
        (file := self.home / "new-settings.json").write_text(json.dumps(settings), "utf-8")
        self.run_module("bootstrap", ["bookshop_local.bootstrap", file, self.home / "settings.json"]).finish()

    def start(self, *components: str) -> None:
        """Start these components, or all."""
        for name in components or COMPONENTS:
            self.launch(name, COMPONENTS[name])
        self.wait_until(self._is_healthy, "Airflow's API server")

    def launch(self, name: str, arguments: list[str], **environment: str) -> None:
        self.processes[name] = self.run_module(name, ["airflow", *arguments], env=self.environment | environment)

    def run_module(
        self, name: str, arguments: Sequence[object], python: str = sys.executable, **options: Any
    ) -> Process:
        options = {"env": self.environment, "cwd": self.home} | options
        return Process(f"Airflow's {name}", [python, "-m", *arguments], self.home / f"{name}.log", **options)

    def stop(self, *names: str) -> None:
        stop([self.processes.pop(name) for name in names])

    def wait_until(self, condition: Any, what: str, seconds: float = 180, interval: float = 0.5) -> Any:
        """Fails at once if a component dies."""

        def checked() -> Any:
            for process in self.processes.values():
                process.check()
            return condition()

        return wait_until(checked, what, seconds, interval)

    def token(self, user: str = "admin") -> str:
        reply = httpx.post(f"{self.url}/auth/token", json={"username": user, "password": self.password}, timeout=60)
        return str(reply.raise_for_status().json()["access_token"])

    @cached_property
    def http(self) -> httpx.Client:
        # No keep-alive: the server drops idle connections just as a poll would use them again.
        headers = {"Authorization": f"Bearer {self.token()}", "Connection": "close"}
        return httpx.Client(base_url=f"{self.url}/api/v2/", headers=headers, timeout=60)

    def call(self, method: str, path: str, **body: Any) -> Any:
        reply = self.http.request(method, path, json=body or None).raise_for_status()
        return reply.json() if reply.content else None

    def wait_for_dag(self, dag_id: str) -> None:
        def is_parsed() -> bool:
            for error in self.call("GET", "importErrors")["import_errors"]:
                if Path(error["filename"]).stem == dag_id:
                    raise CommandError(f"{error['filename']} cannot be imported:\n{error['stack_trace']}")
            return self.http.get(f"dags/{dag_id}").is_success

        self.wait_until(is_parsed, f"the DAG {dag_id}")

    def trigger(self, dag_id: str, **conf: Any) -> str:
        """Unpause a DAG and run it, with no logical date. Returns the run's path in the API."""
        self.wait_for_dag(dag_id)
        self.call("PATCH", f"dags/{dag_id}", is_paused=False)
        run = self.call("POST", f"dags/{dag_id}/dagRuns", logical_date=None, conf=conf)
        return f"dags/{dag_id}/dagRuns/{quote(run['dag_run_id'], safe='')}"

    def tasks(self, run: str) -> list[dict[str, Any]]:
        tasks: list[dict[str, Any]] = []
        while True:
            page = self.call("GET", f"{run}/taskInstances?limit=100&order_by=id&offset={len(tasks)}")
            tasks += page["task_instances"]
            if len(page["task_instances"]) < 100:
                return tasks

    def outcome(self, run: str) -> str | None:
        state = self.call("GET", run)["state"]
        return str(state) if state in ("success", "failed") else None

    def _is_healthy(self) -> bool:
        with suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/api/v2/version").is_success
        return False

    def _secret(self, name: str, size: int) -> str:
        if not (file := self.home / f"{name}.secret").exists():
            file.write_text(secrets.token_hex(size))
        return file.read_text()
