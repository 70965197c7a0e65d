from collections import defaultdict
from types import SimpleNamespace

from pydantic import JsonValue, TypeAdapter


class Instance(SimpleNamespace):
    """As much of a task instance as an operator uses."""

    def __init__(self, **fields):
        defaults = {
            "dag_id": "dag",
            "run_id": "run",
            "task_id": "task",
            "map_index": -1,
            "try_number": 1,
            "max_tries": 0,
        }
        super().__init__(**defaults | fields, xcoms={})

    def xcom_push(self, key, value):
        self.xcoms[key] = value


class StateStore(dict):
    def set(self, key, value):
        """Like Airflow's, it takes only JSON."""
        self[key] = TypeAdapter(JsonValue).validate_python(value)


def task_context(**more):
    events = defaultdict(lambda: SimpleNamespace(extra={}))
    return {"ti": Instance(), "outlet_events": events, "task_state_store": StateStore(), **more}


def run(operator, context=None):
    context = context or task_context()
    operator.render_template_fields(context)
    return operator.execute(context)
