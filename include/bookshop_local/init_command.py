"""`bookshop init`, which writes a small Astro project that depends on this package."""

from __future__ import annotations

import re
import shlex
import shutil
import tempfile
from pathlib import Path

import yaml

from bookshop_local.errors import CommandError
from bookshop_local.pinning import pin
from bookshop_local.shipped import SAMPLE_ROOT, SHARED_FILES
from bookshop_marts.project_root import PIN_FILE

# The files in which a new project differs from Bookshop's own.
_STARTER = Path(__file__).with_name("starter")
_PIN_COMMENT = "# The Bookshop that `./dev` and the image install: a Git URL with its commit, or a wheel in vendor/."


def init(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(each.name != ".git" for each in folder.iterdir())):
        raise CommandError(f"{folder} is there already and is not an empty folder; name a new one")
    # The project is put together elsewhere, so that a failure leaves no half of one.
    with tempfile.TemporaryDirectory(prefix="bookshop-") as scratch:
        draft = Path(scratch, "project")
        shutil.copytree(_STARTER, draft, ignore=shutil.ignore_patterns("__pycache__"))
        for name in SHARED_FILES:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(SAMPLE_ROOT / name, draft / name)
        (draft / "dev").chmod(0o755)
        _name_project(draft / ".astro/config.yaml", folder.resolve().name)
        requirement = pin(draft)
        (draft / PIN_FILE).write_text(f"{_PIN_COMMENT}\n{requirement}\n", "utf-8")
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    print(f"Wrote {folder}, which uses {requirement}")
    print(f"Next: cd {shlex.quote(str(folder))} && ./dev demo")


def _name_project(config_file: Path, folder_name: str) -> None:
    """Name the project for its folder, in the letters that Docker allows in the names of its containers."""
    config = yaml.safe_load(config_file.read_text("utf-8"))
    config["project"]["name"] = "-".join(re.findall(r"[a-z0-9]+", folder_name.lower())) or "shop"
    config_file.write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
