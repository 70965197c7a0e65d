"""The examples of docs/apis.md, against a server on loopback that answers as the page says."""

import json
import os
import shlex
from urllib.parse import urlencode

import pytest
from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks
from bookshop_local.standin.web import json_response
from tests.support.command import run_bookshop
from tests.support.context import run
from tests.support.manual import NAMED

BASE_URL = "https://api.example.com/v1"


def replies_by_request(transcript):
    """Each paragraph is a request, then any headers of its reply, then the body."""
    replies = {}
    for exchange in transcript.strip().split("\n\n"):
        request, *header_lines, body = exchange.splitlines()
        headers = dict(line.split(": ", 1) for line in header_lines)
        replies[request] = json_response(json.loads(body), headers=headers)
    return replies


def as_written(request):
    query = f"?{urlencode(request.query)}" if request.query else ""
    return f"{request.method} {request.path.removeprefix('/api')}{query}"


@pytest.mark.parametrize("style", ["cursor", "next URL", "Link header", "page", "offset", "no paging"])
def test_each_paging_example_reads_all_its_records(db, shop, style):
    replies = replies_by_request(NAMED[f"{style} replies"].replace(BASE_URL, shop.url))
    shop.respond = lambda request: replies.get(as_written(request), json_response({}, 404))
    db.create("id integer primary key")
    shop.load(db, "vouchers", api=json.loads(NAMED[f"{style} settings"]))
    assert db.rows("id") == [(1,), (2,), (3,)]
    assert set(map(as_written, shop.requests)) == set(replies)


def test_an_api_feed_can_be_described_tried_and_listed(db, shop, connections, tmp_path, monkeypatch):
    def command(name):
        finished = run_bookshop(*shlex.split(NAMED[name].replace("\\\n", ""))[1:], cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    shop.respond = lambda request: json_response(json.loads(NAMED["vouchers reply"]))
    variable, connection = NAMED["vouchers connection"].strip().replace(BASE_URL, shop.url).split("=", 1)
    monkeypatch.setenv(variable, connection)
    assert shop.url in os.environ["AIRFLOW_CONN_BOOKSHOP_API_DEFAULT"]
    (tmp_path / "load_vouchers.sql").write_text(NAMED["dags/sql/load_vouchers.sql"])
    monkeypatch.setattr("bookshop.tables._project_sql_folders", lambda: [tmp_path])

    suggested = command("describe vouchers")
    for setting in ('"data_path":"results"', '"next_path":"next"', 'version_column="modified"'):
        assert setting in suggested
    assert "1 read = 1 inserted" in command("try vouchers")

    with DAG("docs"):
        task = load_tasks({"vouchers": eval(NAMED["vouchers entry"])})["vouchers"]
    run(task)
    run(task)
    assert db.rows("id, balance::text", "raw.vouchers") == [(1, "10.00")]
    assert shop.requests[-1].query == {"modified_after": "2026-01-05T09:00:00Z"}
