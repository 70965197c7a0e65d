import logging

import pytest
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.log import mask_secret

from bookshop import BookshopFilesToWarehouseOperator
from bookshop.errors import task_errors
from bookshop_ingest import Outage, Refusal
from bookshop_plugins import log_endings
from tests.support.context import Instance


@pytest.fixture
def ending(monkeypatch):
    """The lines with which the log of a load ends, once it has raised this error."""

    def lines(error, **options):
        logged = []
        monkeypatch.setattr(log_endings.log, "log", lambda level, _, text: logged.append((level, text)))
        with pytest.raises(AirflowException) as raised, task_errors():
            raise error
        task = BookshopFilesToWarehouseOperator(task_id="load", prefix="p/", table="t", **options)
        log_endings.on_task_instance_failed(None, Instance(task=task), raised.value)
        return [line for level, text in logged if level == logging.ERROR for line in text.splitlines()]

    return lines


def test_however_long_a_refusal_is_its_cause_and_its_link_fit_the_screen(ending):
    refusal = Refusal("a.csv is wrong " + "in many ways " * 20, *["a detail " * 30] * 50)
    refusal.name_load(7)
    lines = ending(refusal, warehouse_conn_id="own")
    assert (len(lines), max(map(len, lines)) <= log_endings.WIDTH) == (log_endings.HEIGHT, True)
    assert (lines[0], lines[1][:14]) == ("Refused", "a.csv is wrong")
    assert "./dev accept … --conn own" in " ".join(lines)
    assert lines[-1].endswith("/plugin/bookshop/bookshop/load?id=7&warehouse=own")


def test_a_failure_with_no_load_links_to_the_tasks_tab(ending):
    *words, link = ending(Outage("Cannot connect"))
    assert words == ["Could not finish", "Cannot connect"]
    assert link.endswith("/dags/dag/runs/run/tasks/task/plugin/bookshop-loads")


def test_a_secret_is_masked_wherever_a_line_ends_and_no_name_can_fold_the_message(ending):
    mask_secret(secret := "two-worded s3cret")
    text = "\n".join(ending(Refusal("::group::.csv", *(f"{'x' * width} {secret}" for width in range(85, 92)))))
    assert ("s3cret" in text, "::group::" in text) == (False, False)


def test_an_error_that_is_not_ours_is_left_to_its_traceback(ending):
    assert ending(AirflowException("something else")) == []
