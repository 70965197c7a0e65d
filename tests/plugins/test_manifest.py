"""What becomes of the plugins, and of the image's build, on an Airflow that has changed."""

import re
import subprocess
import sys

import pytest

from bookshop_local import image_build
from bookshop_plugins import airflow_internals

PUBLIC = re.compile(
    r"airflow\.(providers\..*|sdk(\.exceptions|\.types)?|exceptions|listeners|plugins_manager|\w+s\.base)"
)
WITH_NAMES_GONE = """
import sys
from bookshop_plugins import airflow_internals
airflow_internals._NAMES.update(DagRun="airflow.gone:Name", TaskStateStore="airflow.gone:Name")
sys.modules["bookshop_plugins.links"] = None
from airflow import plugins_manager
apps, middlewares = plugins_manager.get_fastapi_plugins()
ours = sum("Bookshop" in app["name"] for app in apps)
print(ours, len(middlewares), *plugins_manager.get_timetables_plugins(), plugins_manager.get_import_errors())
"""


def test_a_part_that_cannot_be_loaded_is_logged_and_the_others_work():
    finished = subprocess.run([sys.executable, "-c", WITH_NAMES_GONE], capture_output=True, text=True, check=True)
    assert finished.stdout.splitlines()[-1] == "0 1 bookshop_plugins.calendar.BookshopTradingCalendar {}"
    assert "audit.service:create_app could not be loaded" in finished.stdout + finished.stderr


def test_airflows_private_names_are_all_in_one_module_and_all_there(project):
    files = [file for folder in ("include", "plugins", "dags") for file in (project.root / folder).rglob("*.py")]
    imported = {name for file in files for name in re.findall(r"(?:from|import) (airflow\.[\w.]+)", file.read_text())}
    assert [name for name in imported if not PUBLIC.fullmatch(name)] == []
    assert all(getattr(airflow_internals, name) for name in airflow_internals._NAMES)


@pytest.mark.parametrize(
    ("installed", "is_built"), [("3.3.2+astro.1", True), ("3.4.1+astro.1", True), ("3.5.0", False), ("3.2.0", False)]
)
def test_the_image_is_built_only_on_a_supported_airflow(project, monkeypatch, installed, is_built):
    assert "RUN python -m bookshop_local.image_build" in (project.root / "Dockerfile").read_text()
    monkeypatch.setattr(image_build, "version", lambda name: installed)
    installs = []
    monkeypatch.setattr(image_build, "install", lambda *arguments: installs.append(arguments))
    if is_built:
        image_build.install_beside_airflow()
        assert f"apache-airflow=={installed}" in installs[0]
    else:
        with pytest.raises(SystemExit, match=re.escape(f"this image has {installed}")):
            image_build.install_beside_airflow()
        assert installs == []
