from unittest.mock import Mock

import pytest
from airflow.sdk import DAG, BaseOperator

from bookshop import BookshopApiToWarehouseOperator
from bookshop_ingest.receipt import Receipt
from bookshop_plugins.error_text import error_line
from bookshop_plugins.notifiers import BookshopSlackNotifier
from tests.support.context import Instance


@pytest.fixture
def slack(stack, connections):
    stack.standins.catchers.slack.clear()
    return stack.standins.catchers.slack


def run_context(reason, states, xcoms):
    """A DAG callback's context. `states` has Airflow's keys: a mapped task's has its index."""
    with DAG("shop") as dag:
        BaseOperator(task_id="a") >> BaseOperator(task_id="cleanup")
        BaseOperator(task_id="b"), BaseOperator(task_id="blocked")
        BookshopApiToWarehouseOperator.partial(task_id="load", table="t").expand(endpoint=["x"])
    instance = Instance(
        get_task_states=lambda **_: {"run": states},
        xcom_pull=lambda task_ids, key, map_indexes: xcoms.get((task_ids, map_indexes, key)),
    )
    return {"dag": dag, "ti": instance, "run_id": "run", "reason": reason}


def receipt(rejected):
    return Receipt(table="raw.t", source="s", read=10, inserted=10 - rejected, rejected=rejected).as_dict()


def test_it_can_be_called_with_a_mock_task_instance(slack):
    BookshopSlackNotifier("slack_default", "#ops", dag_id="my_dag", run_id="my_run").notify(
        {"task_instance": Mock(task_id="x")}
    )
    [message] = slack
    assert message["channel"] == "#ops"
    assert "`x` in `my_dag` failed (run `my_run`)" in message["text"]


def test_templates_leave_the_context_and_the_notifier_as_they_were(slack):
    notifier = BookshopSlackNotifier(channel="#{{ team }}", run_id="{{ run_id }}!")
    for team in ("a", "b"):
        context = {"ti": Instance(state="failed"), "run_id": "run", "team": team, "exception": KeyError("k")}
        notifier(context)
        assert (context["run_id"], "dag_id" in context) == ("run", False)
    assert [message["channel"] for message in slack] == ["#a", "#b"]
    assert "(run `run!`)\n*Error:* `KeyError: 'k'`" in slack[0]["text"]


def test_a_failure_names_the_first_task_the_others_the_blocked_and_tolerated_rejects(slack):
    states = {"a": "failed", "b": "failed", "load_0": "success", "load_1": "failed", "blocked": "upstream_failed"}
    xcoms = {
        ("a", -1, "bookshop_failure"): {"error": "later", "at": 2},
        ("load", 1, "bookshop_failure"): {"error": "first", "at": 1},
        ("load", 0, "receipt"): receipt(3),
    }
    BookshopSlackNotifier()(run_context("task_failure", states, xcoms))
    lines = slack[0]["text"].splitlines()
    assert lines[1:4] == ["*Failed first:* `load[1]`: `first`", "*Also failed:* `a`, `b`", "*Blocked:* 1 task"]
    assert "10 read = 7 inserted + 3 rejected" in lines[4]
    assert lines[5].endswith("/dags/shop/runs/run/tasks/load/mapped/1|Log>")


def test_a_killed_task_comes_before_what_failed_after_it(slack):
    xcoms = {("cleanup", -1, "bookshop_failure"): {"error": "no input", "at": 1}}
    BookshopSlackNotifier()(run_context("task_failure", {"cleanup": "failed", "a": "failed"}, xcoms))
    assert "*Failed first:* `a`: it left no error" in slack[0]["text"]


@pytest.mark.parametrize(("rejected", "only_with_rejects", "sent"), [(0, False, 1), (0, True, 0), (1, True, 1)])
def test_a_success_gives_the_receipts(slack, rejected, only_with_rejects, sent):
    context = run_context("success", {"load_0": "success"}, {("load", 0, "receipt"): receipt(rejected)})
    BookshopSlackNotifier(only_with_rejects=only_with_rejects)(context)
    assert ["`raw.t` (`load[0]`): 10 read" in message["text"] for message in slack] == [True] * sent


def test_a_huge_run_stays_within_slacks_limit_and_keeps_its_links(slack):
    states = {f"load_{n}": "failed" for n in range(500)}
    xcoms = {("load", n, "receipt"): receipt(1) for n in range(500)} | {
        ("load", 0, "bookshop_failure"): {"error": "<" * 500, "at": 1}
    }
    BookshopSlackNotifier()(run_context("task_failure", states, xcoms))
    assert len(slack[0]["text"]) < 4_000
    assert slack[0]["text"].endswith("|Log>")


def test_a_plain_message_goes_when_the_details_cannot_be_had(slack):
    context = run_context("timed_out", {}, {})
    context["ti"].get_task_states = Mock(side_effect=OSError)
    BookshopSlackNotifier()(context)
    assert "`shop` failed (run `run`)\n*Reason:* `timed_out`\nThe details could not be had" in slack[0]["text"]


@pytest.mark.parametrize(
    ("error", "line"),
    [
        ("\nfirst\nsecond", "first"),
        (OSError(), "OSError"),
        ("at postgresql://me:hunt@r2@db/x", "at postgresql://me:***@db/x"),
        (
            "GET /x?access_token=abc&page=2 with Bearer abcdefghijklmnop",
            "GET /x?access_token=***&page=2 with Bearer ***",
        ),
        ("?sig=a, password='two words' with Token abcdef0123456789", "?sig=*** password=*** with Token ***"),
        ("check the connection's token", "check the connection's token"),
        ("x" * 9_999, "x" * 499 + "…"),
    ],
    ids=range(7),
)
def test_an_error_leaves_as_one_masked_and_bounded_line(error, line):
    assert error_line(error) == line
