"""A project's table files, and whether a warehouse that has an earlier commit's tables would follow them."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from bookshop_ingest import DdlFile, Refusal, Warehouse, check_edit, is_file_name, parse_ddl, prepare_table
from bookshop_local.check.findings import Findings, failures_in_any_order
from bookshop_local.errors import CommandError
from bookshop_local.project import Project

_FOLDER = "dags/sql"


def files_in(project: Project) -> list[DdlFile]:
    folder = project.root / _FOLDER
    paths = [path for path in sorted(folder.rglob("*")) if is_file_name(path.name) and path.is_file()]
    return _table_files({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})


def files_at(project: Project, ref: str) -> list[DdlFile]:
    """The table files as they are in a Git commit."""
    commit = _git(project, ref, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    paths = _git(project, ref, "ls-tree", "-r", "-z", "--name-only", commit, "--", _FOLDER).decode().split("\0")
    return _table_files(
        {
            str(PurePosixPath(path).relative_to(_FOLDER)): _git(project, ref, "cat-file", "blob", f"{commit}:./{path}")
            for path in paths
            if is_file_name(path)
        }
    )


def create_tables(warehouse: Warehouse, files: list[DdlFile]) -> list[DdlFile]:
    """Create the table of each file, and return the files for which that failed."""
    with warehouse.connect() as connection:
        return [file for file, _ in failures_in_any_order(files, lambda file: prepare_table(connection, file))]


def check_edits(warehouse: Warehouse, earlier: list[DdlFile], files: list[DdlFile], ref: str) -> Findings:
    """Make the earlier tables in an empty warehouse, and have each follow its present file, whatever that is called."""
    earlier_digests = {file.digest for file in earlier}
    edited = [file for file in files if file.digest not in earlier_digests]
    findings = Findings("Changed table files", len(edited))
    if not edited:
        return findings
    for file in create_tables(warehouse, earlier):
        findings.notes.append(f"{file.name} cannot be run as {ref} has it, so no edit of it was tried")

    def try_edit(file: DdlFile) -> None:
        if "{{" in file.sql or "{%" in file.sql:
            findings.notes.append(f"{file.name} is a template, so its edit was not tried")
            return
        for clause in check_edit(connection, file):
            findings.notes.append(f"{file.name}: the stored rows must allow `{clause}`; a dry run can tell")

    with warehouse.connect() as connection:
        findings.faults += [error for _, error in failures_in_any_order(edited, try_edit)]
    return findings


def _table_files(contents: Mapping[str, bytes]) -> list[DdlFile]:
    """Those of these files that make one table. If a feed names another, its own check says what is wrong."""
    files = []
    for name, content in contents.items():
        with suppress(Refusal, UnicodeError):
            # A load reads its file as text, where each line ends alike.
            files.append(parse_ddl(name, content.decode("utf-8-sig").replace("\r\n", "\n")))
    return files


def _git(project: Project, ref: str, *arguments: str) -> bytes:
    try:
        finished = subprocess.run(["git", *arguments], cwd=project.root, capture_output=True, check=False)
    except FileNotFoundError:
        raise CommandError("--against needs Git; install it") from None
    if finished.returncode:
        reason = finished.stderr.decode(errors="replace").strip()
        raise CommandError(f"Git cannot read {ref!r}; name a commit of this project, and fetch it first.\n{reason}")
    return finished.stdout
