"""What `bookshop up` prints once it is up: where to look, and where the tasks really read and write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bookshop_local.connections import plain_warehouse, variable_for
from bookshop_local.project import API_CONN_ID, ERP_CONN_ID, STORAGE_CONN_ID, WAREHOUSE_CONN_ID
from bookshop_local.stack import Stack, libpq_settings

_SOURCES = (API_CONN_ID, STORAGE_CONN_ID, ERP_CONN_ID)


def addresses(stack: Stack, personal: Mapping[str, str], stored_warehouse: Mapping[str, Any]) -> list[str]:
    """The banner's lines on the warehouse and the sources. They hold no password of the user's own.

    :param personal: the settings of `.env.local` and the shell, which win over Airflow's stored connections
    :param stored_warehouse: the warehouse's connection in Airflow's database, which may have been edited in the UI
    """
    stored = libpq_settings(dict(stored_warehouse) | {"extra": {}})
    is_local = False
    if definition := personal.get(variable_for(WAREHOUSE_CONN_ID)):
        own = plain_warehouse(definition)
        address = _address(own.current_parameters()) if own else variable_for(WAREHOUSE_CONN_ID)
        lines = [f"Warehouse  {address}  (your own, from .env.local or the shell)"]
    elif _address(stored) != _address(stack.warehouse):
        lines = [f"Warehouse  {_address(stored)}  (as edited in Airflow)"]
    else:
        is_local = True
        lines = ["Warehouse  postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**stack.warehouse)]
    ports = stack.standins.ports
    lines += [
        f"Stand-ins  http://127.0.0.1:{ports.web}/console  (with Slack, mail and lineage)",
        f"S3         http://127.0.0.1:{ports.s3}  (the stand-in)",
    ]
    declared = stack.settings["connections"]
    if own_ids := [conn_id for conn_id in declared if variable_for(conn_id) in personal]:
        lines.append(f"Your own   {', '.join(own_ids)}  (tasks use these, and not their stand-ins)")
    made_up = [conn_id for conn_id in _SOURCES if conn_id in declared and conn_id not in own_ids]
    if made_up and not is_local:
        lines.append(f"Take care  A feed on {' or '.join(made_up)} would load a stand-in's rows into your warehouse.")
    return lines


def _address(parameters: Mapping[str, Any]) -> str:
    user = f"{parameters['user']}@" if parameters.get("user") else ""
    server = f"{parameters.get('host', '')}:{parameters.get('port', 5432)}"
    return f"postgresql://{user}{server}/{parameters.get('dbname', '')}"
