"""What can be known of the Astro project without a Docker engine."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml
from packaging.requirements import Requirement

from bookshop_local.ports import Ports
from bookshop_local.stack import PUBLISHED_CONSOLE
from bookshop_local.standin.api import TOKEN
from bookshop_local.standin.catchers import LINEAGE_TOKEN
from bookshop_local.standin.storage import BUCKET


@pytest.fixture
def read(project):
    return lambda name: (project.root / name).read_text()


@pytest.fixture
def connections(read):
    return {each["conn_id"]: each for each in yaml.safe_load(read("airflow_settings.yaml"))["airflow"]["connections"]}


@pytest.fixture
def services(read):
    return yaml.safe_load(read("docker-compose.override.yml"))["services"]


def test_requirements_are_the_projects_own_and_resolve_beside_airflow(read):
    declared = tomllib.loads(read("pyproject.toml"))["project"]
    (airflow, *needed), extras = declared["dependencies"], declared["optional-dependencies"]
    needed += [each for name in Requirement(*extras["image"]).extras for each in extras[name]]
    needed.remove("apache-airflow-providers-amazon>=9")  # The sample's line for it asks for more.
    lines = [line for line in read("requirements.txt").splitlines() if not line.startswith("#")]
    assert (Requirement(airflow).name, sorted(lines)) == ("apache-airflow", sorted([*needed, "pytest>=8"]))
    assert re.search(r"has Airflow (\d+\.\d+\.\d+)", read("Dockerfile"))[1] in Requirement(airflow).specifier
    assert [line for line in lines if version(Requirement(line).name) not in Requirement(line).specifier] == []
    subprocess.run([sys.executable, "-m", "uv", "pip", "check", "--python", sys.executable], check=True)


def test_env_can_be_read_by_all_three_of_astros_parsers(read):
    lines = [line for line in read(".env").splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[A-Z0-9_]+=[^\s$#'\"][^$#]*", line)] == []


def test_local_settings_stay_out_of_the_image_and_real_ones_out_of_git(read):
    assert {".env", ".env.local", "airflow_settings.yaml", ".venv", ".bookshop"} <= set(read(".dockerignore").split())
    assert ".env.local" in read(".gitignore").split()


def test_the_settings_have_the_shape_that_astro_reads(connections):
    known = {f"conn_{name}" for name in ("id", "type", "host", "schema", "login", "password", "port", "extra")}
    for connection in connections.values():
        assert set(connection) <= known
        assert isinstance(connection.get("conn_port", 0), int)
        assert isinstance(json.loads(connection.get("conn_extra", "{}")), dict)


def test_the_services_join_airflows_network_and_publish_only_on_loopback(services):
    assert "postgres" not in services
    for service in services.values():
        assert (service["networks"], "build" in service) == (["airflow"], False)
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])


def test_the_settings_and_the_services_agree(read, connections, services):
    warehouse, ports = connections["bookshop_warehouse_default"], Ports()
    served = services[warehouse["conn_host"]]["environment"]
    assert [served[f"POSTGRES_{name}"] for name in ("DB", "USER", "PASSWORD")] == [
        warehouse[f"conn_{name}"] for name in ("schema", "login", "password")
    ]
    addresses = set(re.findall(r"//([\w.]+:\d+)", read("airflow_settings.yaml")))
    assert addresses == {f"standin:{ports.web}", f"standin:{ports.s3}", PUBLISHED_CONSOLE}
    assert f"127.0.0.1:{PUBLISHED_CONSOLE.split(':')[1]}:{ports.web}" in services["standin"]["ports"]
    assert (connections["smtp_default"]["conn_host"], connections["smtp_default"]["conn_port"]) == (
        "standin",
        ports.smtp,
    )
    assert [connections[f"bookshop_{name}_default"]["conn_password"] for name in ("api", "lineage")] == [
        TOKEN,
        LINEAGE_TOKEN,
    ]
    assert BUCKET in connections["bookshop_storage_default"]["conn_extra"]


def test_the_check_that_gates_a_deploy_passes(project):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ".astro/test_dag_integrity_default.py"]
    assert "1 passed" in subprocess.run(command, cwd=project.root, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("files", "forbidden"),
    [
        ("include/*.py", {"bookshop_plugins", "bookshop_local"}),
        ("plugins/*.py", {"bookshop_local"}),
        ("dags/**/*.py", {"bookshop_local"}),
    ],
)
def test_imports_point_one_way_in_the_files_that_import_linter_cannot_see(project, files, forbidden):
    nodes = [node for file in project.root.glob(files) for node in ast.walk(ast.parse(file.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert modules
    assert {module.partition(".")[0] for module in modules} & forbidden == set()
