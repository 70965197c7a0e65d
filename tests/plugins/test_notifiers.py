import os
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from bookshop import BookshopApiToWarehouseOperator, BookshopFilesToWarehouseOperator
from bookshop_feed_tasks import load_tasks
from bookshop_ingest.common.receipt import Receipt
from bookshop_local.standin.slack_markup import as_html
from bookshop_local.standin.web import Response
from bookshop_plugins import failure_listener
from bookshop_plugins.error_text import error_line
from bookshop_plugins.notifiers import BookshopSlackNotifier, repeats
from tests.support.context import Instance, run


@pytest.fixture
def slack(stack, connections):
    stack.standins.catchers.slack.clear()
    return stack.standins.catchers.slack


def run_context(reason, states, xcoms, **callbacks):
    """A DAG callback's context. `states` has Airflow's keys: a mapped task's has its index."""
    with DAG("shop", **callbacks) as dag:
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


def test_a_mapped_task_is_named_by_what_it_works_on(slack):
    xcoms = {
        ("load", 0, "target"): {"label": "eu, 2026-02"},
        ("load", 0, "receipt"): receipt(1),
        ("load", 1, "bookshop_failure"): {"error": "no", "at": 1, "label": "eu, 2026-03"},
    }
    BookshopSlackNotifier()(run_context("task_failure", {"load_0": "success", "load_1": "failed"}, xcoms))
    assert "*Failed first:* `load[eu, 2026-03]`" in slack[0]["text"]
    assert "(`load[eu, 2026-02]`)" in slack[0]["text"]


@pytest.fixture
def variables(monkeypatch):
    variables = {}
    store = SimpleNamespace(
        get=lambda key, default: variables.get(key, default),
        set=lambda key, value, description: variables.update({key: value}),
        delete=variables.pop,
    )
    monkeypatch.setattr(repeats, "Variable", store)
    return variables


@pytest.fixture
def hourly(slack, variables, monkeypatch):
    """Ends a run of a DAG some hours on, in which the tasks `a` and `b` may have errors. Returns what Slack got.

    Its callback is handled `late` hours after that.
    """
    now = time.time()
    on_success = BookshopSlackNotifier("slack_analysts", "#analytics", only_with_rejects=True)

    def end_run(hours, on_success=on_success, *, conf=None, rejected=0, webhook="slack_default", late=0, **errors):
        slack.clear()
        ended_at, handled_at = now + hours * 3600, now + (hours + late) * 3600
        monkeypatch.setattr("bookshop_plugins.notifiers.slack.time", SimpleNamespace(time=lambda: handled_at))
        states = {name: "failed" if name in errors else "success" for name in "ab"}
        xcoms = {(name, -1, "bookshop_failure"): {"error": error, "at": 1} for name, error in errors.items()}
        states["load_0"], xcoms["load", 0, "receipt"] = "success", receipt(rejected)
        context = run_context("task_failure" if errors else "success", states, xcoms, on_success_callback=on_success)
        context["dag_run"] = SimpleNamespace(conf=conf, end_date=datetime.fromtimestamp(ended_at, UTC))
        (BookshopSlackNotifier(webhook) if errors else on_success)(context)
        assert {message["channel"] for message in slack} <= {"#data-alerts"}
        return [message["text"] for message in slack]

    return end_run


def test_a_failure_is_said_once_repeated_daily_and_then_called_off(hourly):
    sent = {hour: hourly(hour, a=f"too short. If it is right, accept {hour * 99}") for hour in range(48)}
    assert [hour for hour, messages in sent.items() if messages] == [0, 23, 46]
    assert ["*Still failing,* since" in sent[hour][0] for hour in (0, 23)] == [False, True]
    assert [text.splitlines()[0] for text in hourly(48)] == [":white_check_mark: `a` in `shop` recovered (run `run`)"]
    assert (hourly(49), len(hourly(50, a="too short. If it is right, accept 1"))) == ([], 1)


def test_another_cause_or_task_is_news_and_each_task_recovers_on_its_own(hourly):
    assert [len(hourly(0, a="x")), len(hourly(1, a="y")), len(hourly(2, a="y", b="y"))] == [1, 1, 1]
    [recovery] = hourly(3, b="y")
    assert "`a` in `shop` recovered" in recovery


def test_rejects_are_said_even_while_another_task_goes_on_failing(hourly):
    assert [len(hourly(0, a="x")), len(hourly(1, a="x", rejected=4)), len(hourly(2, a="x"))] == [1, 1, 0]


def test_runs_with_other_values_fail_and_recover_on_their_own(hourly):
    eu, us = {"region": "eu"}, {"region": "us"}
    assert [len(hourly(0, conf=conf, a="x")) for conf in (eu, us, eu)] == [1, 1, 0]
    assert [len(hourly(1, conf=conf)) for conf in ({"region": "apac"}, us, us)] == [0, 1, 0]


def test_a_recovery_whose_webhook_is_gone_is_posted_once_to_the_default_channel(hourly, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_OLD", os.environ["AIRFLOW_CONN_SLACK_DEFAULT"])
    hourly(0, webhook="old", a="x")
    monkeypatch.delenv("AIRFLOW_CONN_OLD")
    failure, recovery = hourly(1, b="y")
    assert ("*Failed first:* `b`" in failure, "could not be told through `old`" in recovery) == (True, True)
    assert hourly(2, b="y") == []


@pytest.mark.parametrize("error", ["x", "another cause"])
def test_a_late_failure_does_not_reopen_what_a_newer_run_has_ended(hourly, error):
    assert [len(hourly(0, a="x")), len(hourly(2))] == [1, 1]
    assert (hourly(1, late=2, a=error), hourly(4)) == ([], [])
    assert "*Still failing,*" not in hourly(5, a="x")[0]


def test_a_late_success_does_not_end_what_a_newer_run_has_opened(hourly):
    assert [len(hourly(1, a="x")), len(hourly(0, late=2)), len(hourly(3, a="x"))] == [1, 0, 0]
    assert "recovered" in hourly(4)[0]


def test_a_late_success_does_not_end_a_failure_that_a_newer_run_has_repeated_in_silence(hourly):
    assert [len(hourly(0, a="x")), len(hourly(2, a="x")), len(hourly(1, late=2))] == [1, 0, 0]


def test_a_late_failure_does_not_replace_a_newer_cause(hourly):
    assert [len(hourly(1, a="new")), len(hourly(0, late=2, a="old")), len(hourly(3, a="new"))] == [1, 0, 0]


def test_a_late_run_is_heard_on_a_task_that_no_newer_run_has_reported(hourly):
    hourly(0, a="x"), hourly(2, a="x")
    [failure] = hourly(1, late=2, b="y")
    assert "*Failed first:* `b`" in failure
    assert "`a`, `b` in `shop` recovered" in hourly(4)[0]


def test_the_rejects_of_a_late_run_are_said_without_reopening_its_failure(hourly):
    hourly(0, a="x"), hourly(2)
    assert "4 rejected" in hourly(1, late=2, a="x", rejected=4)[0]
    assert hourly(4) == []


def test_a_failure_that_is_over_is_forgotten_after_a_day(hourly, variables):
    hourly(0, a="x"), hourly(1), hourly(26)
    assert variables == {}


def test_a_failure_that_was_remembered_without_its_runs_end_recovers(hourly, variables):
    variables["bookshop_alerts.shop"] = """[{
        "channel": {"conn_id": "slack_default", "name": "#data-alerts"},
        "task": {"task_id": "a"}, "cause": "0", "first_at": 1, "last_at": 1
    }]"""
    assert "`a` in `shop` recovered" in hourly(0)[0]


def test_a_dag_that_reports_no_success_has_each_failure_said(hourly):
    assert [len(hourly(hour, None, a="x")) for hour in (0, 1)] == [1, 1]


def test_each_new_refusal_is_news_and_is_named_with_its_own_answer(slack, variables, db, s3):
    db.create("id integer primary key")
    on_success = BookshopSlackNotifier(only_with_rejects=True)

    def run_and_alert():
        slack.clear()
        with DAG("shop", on_failure_callback=BookshopSlackNotifier()):
            load = BookshopFilesToWarehouseOperator(task_id="a", prefix=s3.prefix, table="t", min_rows=2)
        with pytest.raises(AirflowFailException) as failed:
            run(load)
        failure_listener.on_task_instance_failed(None, instance := Instance(task=load, state="failed"), failed.value)
        xcoms = {("a", -1, key): value for key, value in instance.xcoms.items()}
        BookshopSlackNotifier()(run_context("task_failure", {"a": "failed"}, xcoms, on_success_callback=on_success))
        return [message["text"] for message in slack]

    def answer_to(name):
        return f"accept {db.one('select max(load_id) from bookshop_meta.loads where source like %s', [f'%{name}'])}"

    s3.put("shelf-3.csv", "id\n3\n")
    assert [len(run_and_alert()) for _ in range(2)] == [1, 0]
    s3.storage.delete(s3.prefix + "shelf-3.csv")
    for name in ("shelf-4.csv", "shelf-5.csv"):
        s3.put(name, f"id\n{name[6]}\n")
        [message] = run_and_alert()
        assert (message.count(name), answer_to(name) in message) == (1, True)
        assert run_and_alert() == []


def test_another_notifier_keeps_step_with_slack(slack, variables):
    mails = []
    on_success = BookshopSlackNotifier(only_with_rejects=True)
    for _ in range(3):
        context = run_context("task_failure", {"a": "failed"}, {}, on_success_callback=on_success)
        BookshopSlackNotifier(also=mails.append)(context)
    assert (len(slack), len(mails)) == (1, 1)


@pytest.mark.parametrize(
    ("failed", "told"),
    [
        (["load_acme"], {"#acme": ["load_acme"]}),
        (["load_other", "load_acme"], {"#data-alerts": ["load_other"], "#acme": ["load_acme"]}),
        (["load_needed"], {"#data-alerts": ["load_needed"], "#acme": ["load_needed"]}),
    ],
)
def test_a_feeds_own_channel_hears_of_it_and_so_does_whoever_it_holds_up(slack, variables, failed, told):
    entry = {"prefix": "p/", "table": "t"}
    on_success = BookshopSlackNotifier(only_with_rejects=True)
    with DAG("shop", on_success_callback=on_success) as dag:
        loads = load_tasks({"other": entry} | dict.fromkeys(["acme", "needed"], entry | {"channel": "#acme"}))
        loads["needed"] >> BaseOperator(task_id="model")

    def channels(reason, notifier, states):
        slack.clear()
        notifier(run_context(reason, dict.fromkeys(dag.task_ids, "success") | states, {}) | {"dag": dag})
        return {each["channel"]: [task for task in dag.task_ids if f"`{task}`" in each["text"]] for each in slack}

    assert channels("task_failure", BookshopSlackNotifier(), dict.fromkeys(failed, "failed")) == told
    assert channels("task_failure", BookshopSlackNotifier(), dict.fromkeys(failed, "failed")) == {}
    assert channels("success", on_success, {}) == told
    assert all("recovered" in each["text"] for each in slack)


@pytest.mark.parametrize(("conn_id", "reason"), [("missing", "isn't defined"), ("slack_analysts", "no_service")])
def test_what_a_feeds_channel_cannot_be_told_goes_to_the_default_one_with_the_reason(
    stack, slack, variables, conn_id, reason
):
    on_success = BookshopSlackNotifier(only_with_rejects=True)
    with DAG("shop", on_success_callback=on_success) as dag:
        load_tasks({"acme": {"prefix": "p/", "table": "t", "channel": "#acme", "slack_conn_id": conn_id}})

    def told(notifier, outcome, state):
        slack.clear()
        stack.standins.catchers.slack_troubles[:] = [Response(b"no_service", 404)] if conn_id != "missing" else []
        notifier(run_context(outcome, {"load_acme": state}, {}) | {"dag": dag})
        stack.standins.catchers.slack_troubles.clear()
        return [(each["path"], each["channel"], each["text"]) for each in slack]

    [(path, channel, text)] = told(BookshopSlackNotifier(), "task_failure", "failed")
    why, headline, *_ = text.splitlines()
    assert (path, channel, "failed" in headline) == ("/slack/on-call", "#data-alerts", True)
    assert why.startswith(f"`#acme` could not be told through `{conn_id}`")
    assert (reason in why, "/slack/" in why) == (True, False)
    assert told(BookshopSlackNotifier(), "task_failure", "failed") == []
    [(_, channel, text)] = told(on_success, "success", "success")
    assert (channel, "recovered" in text) == ("#data-alerts", True)


def test_the_stand_ins_console_shows_which_webhook_a_message_came_through(stack, slack):
    BookshopSlackNotifier(channel="#acme")(run_context("timed_out", {}, {}))
    console = httpx.get(f"http://127.0.0.1:{stack.standins.ports.web}/console").text
    assert "<h3>/slack/on-call, asking for #acme</h3>" in console


@pytest.mark.parametrize("status", [429, 500, 502, 504])
def test_a_message_that_slack_cannot_take_is_sent_again(stack, slack, status):
    stack.standins.catchers.slack_troubles += [Response(status=status, headers={"Retry-After": "0"})] * 3
    BookshopSlackNotifier()(run_context("timed_out", {}, {}))
    assert len(slack) == 1


def test_the_stand_ins_console_renders_a_message_and_keeps_its_text_as_text(slack):
    xcoms = {("a", -1, "bookshop_failure"): {"error": "<b>*x*</b>", "at": 1}}
    BookshopSlackNotifier()(run_context("task_failure", {"a": "failed"}, xcoms))
    html = as_html(slack[0]["text"])
    assert html.startswith("🔴 <code>shop</code> failed")
    assert "<b>Failed first:</b> <code>a</code>: <code>&lt;b&gt;*x*&lt;/b&gt;</code>" in html
    assert html.endswith('<a href="http://localhost:8080/dags/shop/runs/run/tasks/a">Log</a>')
    assert as_html("<javascript:x|y> <img src=x>") == "&lt;javascript:x|y&gt; &lt;img src=x&gt;"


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
