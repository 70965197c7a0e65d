"""The dbt project's graph, kept in a file so that parsing a DAG need not start dbt.

The file carries a hash of the project, and is used only while that matches. So no model is ever left out.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from bookshop_marts.project_root import DBT_FOLDER, PROJECT_SETTING, find_root

# A checkout of Bookshop is a project itself, and has this package in its `include` folder.
PROJECT = (find_root() or Path(__file__).parents[2]) / DBT_FOLDER
DBT = [sys.executable, "-c", "from dbt.cli.main import cli; cli(prog_name='dbt')"]
_FILE_NAME = "graph.json"
_GENERATED = {_FILE_NAME, "target", "logs", "dbt_packages"}
# These are what Cosmos reads of a manifest's node, and the names of its table.
_FIELDS = ("resource_type", "package_name", "original_file_path", "fqn", "tags", "schema", "alias", "identifier")
_PROFILE = """
bookshop:
  outputs:
    default: {type: postgres, host: none, port: 0, user: none, password: none, dbname: none, schema: marts}
"""


class BrokenProject(Exception):
    """dbt cannot parse the project."""


def current_file(cache: Path, project: Path = PROJECT) -> Path:
    """An up-to-date graph file: the project's own or, if a model has changed since, one written to the cache."""
    for path in (project / _FILE_NAME, cache / _FILE_NAME):
        if _is_current(path, project):
            return path
    cache.mkdir(parents=True, exist_ok=True)
    return _write(cache / _FILE_NAME, project)


def refresh(project: Path = PROJECT) -> None:
    """Bring the project's own file up to date."""
    if not _is_current(project / _FILE_NAME, project):
        _write(project / _FILE_NAME, project)


def _fingerprint(project: Path) -> str:
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(project, followlinks=True):
        passed_over = _GENERATED if folder == str(project) else set()
        subfolders[:] = sorted(name for name in subfolders if name not in passed_over and not name.startswith("."))
        for name in sorted(set(names) - passed_over):
            if name == ".dbtignore" or not name.startswith("."):
                path = Path(folder, name)
                digest.update(f"{path.relative_to(project).as_posix()}\0".encode())
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _is_current(path: Path, project: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):  # The file may be missing, or hold a merge conflict.
        return bool(json.loads(path.read_bytes())["metadata"]["fingerprint"] == _fingerprint(project))
    return False


def _write(path: Path, project: Path) -> Path:
    fingerprint, manifest = _fingerprint(project), _parse(project)
    graph = {
        "metadata": {"project_name": manifest["metadata"]["project_name"], "fingerprint": fingerprint},
        **{kind: {name: _essentials(node) for name, node in manifest[kind].items()} for kind in ("nodes", "sources")},
    }
    # Another process may be reading the file, so it is replaced in one step.
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(graph, indent=1, sort_keys=True) + "\n", "utf-8")
    return draft.replace(path)


def _parse(project: Path) -> dict[str, Any]:
    if not (project / "dbt_project.yml").is_file():
        raise BrokenProject(f"{project} has no dbt_project.yml; set {PROJECT_SETTING} to the folder with {DBT_FOLDER}")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "profiles.yml").write_text(_PROFILE)
        folders = [f"--{name}={scratch}" for name in ("profiles-dir", "target-path", "log-path")]
        command = [*DBT, "parse", "--quiet", "--no-use-colors", f"--project-dir={project}", *folders]
        finished = subprocess.run(command, capture_output=True, text=True, check=False, cwd=scratch)
        if finished.returncode:
            raise BrokenProject(f"dbt cannot parse {project}:\n{finished.stdout}{finished.stderr}")
        return dict(json.loads(Path(scratch, "manifest.json").read_bytes()))


def _essentials(node: dict[str, Any]) -> dict[str, Any]:
    """The part of a manifest's node that the graph file keeps."""
    config = {name: node["config"][name] for name in ("materialized", "meta", "tags") if node["config"].get(name)}
    depends_on = {"nodes": sorted(node.get("depends_on", {}).get("nodes", []))}
    return {name: node[name] for name in _FIELDS if node.get(name)} | {"config": config, "depends_on": depends_on}
