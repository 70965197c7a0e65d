"""The DAG files that a team has copied from release 3.0, beside today's package."""

import shutil
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import BundleDagBag


def dags_in(folder):
    bag = BundleDagBag(folder, bundle_path=folder)
    assert bag.import_errors == {}
    return bag.dags


@pytest.fixture(scope="module")
def copied(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copied") / "dags"
    shutil.copytree(project.root / "dags", folder)
    shutil.copytree(Path(__file__).with_name("dags_of_3_0"), folder, dirs_exist_ok=True)
    return dags_in(folder)


def test_they_make_the_same_tasks_as_todays(project, copied):
    def arrows(dags):
        return {(name, task.task_id): task.downstream_task_ids for name, dag in dags.items() for task in dag.tasks}

    assert arrows(copied) == arrows(dags_in(project.root / "dags"))


def test_their_repair_form_offers_no_action_that_its_task_would_take_for_accept(copied):
    offered = copied["bookshop_repair"].params.get_param("action").schema["enum"]
    assert offered == ["undo", "accept", "skip", "restored"]
