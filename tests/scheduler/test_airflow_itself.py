"""What needs a real Airflow, and no feed."""

from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.fetch import fetch
from bookshop_ingest.sources.api.settings import Api, ApiSettings


def test_airflows_own_api_pages_by_offset_up_to_its_total(airflow):
    for dag_id in ("bookshop_repair", "hourly", "links", "one_task", "middle_fails"):
        airflow.wait_for_dag(dag_id)
    settings = ApiSettings(paging="offset", data_path="dags", total_path="total_entries")
    client = Client(Api(f"{airflow.url}/api/v2", settings, token=airflow.token()))
    fetched = [dag["dag_id"] for dag in fetch(client, "dags?limit=3&order_by=dag_id", None)]
    assert len(fetched) > 9
    assert sorted(fetched) == sorted(dag_id for (dag_id,) in airflow.query("select dag_id from dag where not is_stale"))


def test_a_second_start_keeps_what_the_user_has_changed_and_follows_the_stand_ins(airflow, stack):
    def settings(port):
        shipped = {"conn_type": "http", "host": "127.0.0.1", "port": port, "extra": {"url": f"http://127.0.0.1:{port}"}}
        connections = dict.fromkeys(["untouched", "edited", "deleted"], shipped)
        return stack.settings | {"connections": connections, "variables": {"untouched": port, "edited": port}}

    airflow.prepare(settings(1))
    airflow.call(
        "PATCH",
        "connections/edited",
        **settings(9)["connections"]["edited"]
        | {"connection_id": "edited", "host": "api.example.com", "password": "mine", "extra": '{"mine": 1}'},
    )
    airflow.call("DELETE", "connections/deleted")
    airflow.call("PATCH", "variables/edited", key="edited", value="mine")
    airflow.prepare(settings(2))
    shown = [airflow.call("GET", f"connections/{name}") for name in ("untouched", "edited")]
    assert [(each["host"], each["port"], each["extra"], bool(each["password"])) for each in shown] == [
        ("127.0.0.1", 2, '{"url": "http://127.0.0.1:2"}', False),
        ("api.example.com", 9, '{"mine": 1}', True),
    ]
    assert airflow.http.get("connections/deleted").status_code == 404
    assert [airflow.call("GET", f"variables/{name}")["value"] for name in ("untouched", "edited")] == ["2", "mine"]
