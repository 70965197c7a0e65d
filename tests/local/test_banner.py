"""The addresses that `up` prints."""

import pytest

from bookshop_local.banner import addresses
from bookshop_local.project import WAREHOUSE_CONN_ID

OWN = "AIRFLOW_CONN_BOOKSHOP_WAREHOUSE_DEFAULT"


@pytest.mark.parametrize(
    ("personal", "edits", "shown"),
    [
        ({OWN: "postgres://me:hunter2@db.example.com/dwh"}, {}, "postgresql://me@db.example.com:5432/dwh  (your own"),
        ({OWN: "postgres://me:hunter2@db.example.com/dwh?iam=true"}, {}, f"{OWN}  (your own"),
        ({}, {"host": "db.example.com", "port": 6432}, "postgresql://loader@db.example.com:6432/warehouse  (as edited"),
    ],
)
def test_a_warehouse_of_ones_own_is_named_without_its_password(stack, personal, edits, shown):
    stored = stack.settings["connections"][WAREHOUSE_CONN_ID] | edits
    lines = addresses(stack, personal | {"AIRFLOW_CONN_ERP": "postgres://erp"}, stored)
    assert lines[0].startswith(f"Warehouse  {shown}")
    assert "hunter2" not in str(lines)
    assert "A feed on bookshop_api_default or bookshop_storage_default would load" in lines[-1]


def test_the_local_warehouse_is_named_with_its_password_and_no_warning(stack):
    lines = addresses(stack, {}, stack.settings["connections"][WAREHOUSE_CONN_ID])
    assert lines[0] == f"Warehouse  postgresql://loader:stand-in-password@127.0.0.1:{stack.postgres.port}/warehouse"
    assert len(lines) == 3
