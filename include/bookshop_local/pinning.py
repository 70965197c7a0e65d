"""Pins the Bookshop that is running, for a new project.

Bookshop is on no package index, where its name could be a stranger's. So a pin is a Git URL or a wheel, never a name.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import subprocess
import sys
from importlib.metadata import Distribution, distribution
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from bookshop_local.errors import CommandError
from bookshop_local.installing import DISTRIBUTION
from bookshop_local.shipped import IS_CHECKOUT, SAMPLE_ROOT

_WHEEL_FOLDER = "vendor"
# An installer adds further files to a distribution's metadata. One of them names where it came from.
_WHEELS_OWN_METADATA = ("METADATA", "WHEEL", "entry_points.txt")


def pin(project: Path) -> str:
    """The requirement for this very Bookshop. Unless it came from a Git server, its wheel goes into the project."""
    installed = distribution(DISTRIBUTION)
    if requirement := git_requirement(installed.read_text("direct_url.json")):
        return requirement
    (folder := project / _WHEEL_FOLDER).mkdir()
    if IS_CHECKOUT:
        _build_wheel(folder)
    else:
        _pack_again(installed, folder)
    [wheel] = folder.glob("*.whl")
    return f"./{_WHEEL_FOLDER}/{wheel.name}"


def git_requirement(direct_url: str | None) -> str | None:
    """The requirement for the commit that an installer's `direct_url.json` names, with no credentials in it.

    Returns None if that is no Git repository, or one on this machine, which an image or a colleague cannot reach.
    """
    origin = json.loads(direct_url or "{}")
    if origin.get("vcs_info", {}).get("vcs") != "git":
        return None
    parts = urlsplit(origin["url"])
    if parts.scheme == "file":
        return None
    server = parts.netloc.rpartition("@")[2]
    # Over SSH the user is an account's name, such as git. Over HTTP it may be a token.
    if parts.scheme == "ssh" and parts.username:
        server = f"{parts.username}@{server}"
    url = urlunsplit((parts.scheme, server, parts.path, "", ""))
    subdirectory = f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    return f"{DISTRIBUTION} @ git+{url}@{origin['vcs_info']['commit_id']}{subdirectory}"


def _build_wheel(folder: Path) -> None:
    command = [sys.executable, "-m", "uv", "build", "--wheel", "--no-create-gitignore", f"--out-dir={folder}"]
    finished = subprocess.run([*command, str(SAMPLE_ROOT)], capture_output=True, text=True, check=False)
    if finished.returncode:
        raise CommandError(f"Bookshop's wheel could not be built, so nothing was written.\n{finished.stderr}")


def _pack_again(installed: Distribution, folder: Path) -> None:
    """Make a wheel of the installed files, since the one that they came from may be gone."""
    stem = f"{DISTRIBUTION.replace('-', '_')}-{installed.version}"
    metadata_folder = f"{stem}.dist-info"
    contents = {}
    for file in sorted(installed.files or ()):
        is_installers = file.parts[0] == metadata_folder and file.name not in _WHEELS_OWN_METADATA
        is_script = file.parts[0] == ".."
        if not (is_installers or is_script or "__pycache__" in file.parts):
            contents[file.as_posix()] = file.read_binary()
    record_name, record = f"{metadata_folder}/RECORD", io.StringIO()
    rows = [(name, _record_hash(content), len(content)) for name, content in contents.items()]
    csv.writer(record).writerows([*rows, (record_name, "", "")])
    contents[record_name] = record.getvalue().encode()
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for name, content in contents.items():
            member = ZipInfo(name)
            member.external_attr = 0o100644 << 16  # A plain file that all may read.
            wheel.writestr(member, content, ZIP_DEFLATED)


def _record_hash(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
