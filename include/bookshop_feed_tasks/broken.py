"""The task that stands in for a feed whose entry is wrong, so that its DAG still imports and the other feeds run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from airflow.sdk import DAG, BaseOperator, Context, TaskGroup

from bookshop import WAREHOUSE_CONN_ID
from bookshop.constants import FAULT_FIELD, LOAD_FIELD
from bookshop.errors import task_errors
from bookshop_ingest import Refusal


class BookshopBrokenFeedOperator(BaseOperator):
    """Fail, and say what is wrong with a feed's entry.

    :param fault: the error, which names the feed
    :param tables: those that the feed would write, as far as its entry tells
    """

    template_fields: Sequence[str] = (FAULT_FIELD, LOAD_FIELD)

    def __init__(self, *, fault: str, tables: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fault = fault
        self.tables = tables
        self.warehouse_conn_id = WAREHOUSE_CONN_ID

    def written_tables(self) -> list[str]:
        return list(self.tables)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        """Leave the fault as it is, since it may quote a template."""

    def execute(self, context: Context) -> None:
        with task_errors():
            raise Refusal(self.fault)


def broken_feeds(dags: Iterable[DAG]) -> list[str]:
    """What is wrong with each broken feed of these DAGs. A test asserts that there is none, which stops a deploy."""
    return [task.fault for dag in dags for task in dag.tasks if isinstance(task, BookshopBrokenFeedOperator)]


def current_dag() -> DAG:
    """The DAG that is being written. Airflow has no public function for that, but a group with no id joins nothing."""
    return TaskGroup(None, parent_group=None).dag


def keep_only(dag: DAG, task_ids: Collection[str]) -> None:
    """Remove all other tasks from a DAG. One that was only half made may be in its group and nowhere else."""
    for group in dag.task_group.get_task_group_dict().values():
        for child_id, child in list(group.children.items()):
            if isinstance(child, BaseOperator) and child_id not in task_ids:
                del group.children[child_id]
                group.used_group_ids.discard(child_id)
                dag.task_dict.pop(child_id, None)
