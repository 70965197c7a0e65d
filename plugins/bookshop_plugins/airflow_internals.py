"""Every name of Airflow's that Bookshop uses and that is not part of its public interface.

Any release may move these, so check this file before raising the bound on Airflow. Each is imported when it is
first used: a worker has no use for the API server's, and a name that is gone then breaks only the part that needs it.
"""

from __future__ import annotations

import pkgutil
from typing import Any

_NAMES = {
    "Connection": "airflow.models.connection:Connection",
    "DagRun": "airflow.models.dagrun:DagRun",
    "Pool": "airflow.models.pool:Pool",
    "TaskInstance": "airflow.models.taskinstance:TaskInstance",
    "TaskInstanceHistory": "airflow.models.taskinstancehistory:TaskInstanceHistory",
    "TaskStateStore": "airflow.models.task_state_store:TaskStateStoreModel",
    "Variable": "airflow.models.variable:Variable",
    "XCom": "airflow.models.xcom:XComModel",
    "create_session": "airflow.utils.session:create_session",
    "get_auth_manager": "airflow.api_fastapi.app:get_auth_manager",
    "get_user": "airflow.api_fastapi.core_api.security:get_user",
    "redact": "airflow.sdk._shared.secrets_masker:redact",
    "upgradedb": "airflow.utils.db:upgradedb",
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    return pkgutil.resolve_name(_NAMES[name])
