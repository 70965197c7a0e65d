"""What all operators share: a `table` that is a name or a `.sql` file."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator, Context

from bookshop.constants import TARGET_XCOM
from bookshop.tables import sql_folders
from bookshop.task_context import push_xcom
from bookshop_ingest import DdlFile, Refusal, is_file_name, parse_ddl, read_ddl_file, resolve_table, table_name

if TYPE_CHECKING:
    import jinja2


class BookshopTableOperator(BaseOperator):
    """The base of the operators whose `table` is a name or a `.sql` file.

    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    """

    template_fields: Sequence[str] = ("table",)
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers: ClassVar[dict[str, str]] = {"table": "sql"}

    def __init__(self, *, table: str, _linked_table: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table
        self._table_file = table if is_file_name(table) else None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Store a mapped task's table name as `_linked_table`, for its links. The API server may lack the file."""
        mapped = super().partial(**kwargs)
        if is_file_name(table := mapped.kwargs.get("table", "")):
            with suppress(Refusal):  # The task itself will say what is wrong.
                mapped.kwargs["_linked_table"] = table_name(resolve_table(table, sql_folders(mapped.kwargs["dag"])))
        return mapped

    def resolve_template_files(self) -> None:
        """Replace `table` with its file's text. No other field is read as a file, and `dags/sql` is searched too."""
        if self._table_file and self.table == self._table_file and self._is_literal_in_dag(self._table_file):
            with suppress(Refusal):  # One task should fail for a missing file, not the whole DAG.
                self.table = read_ddl_file(self._table_file, sql_folders(self.get_dag()))

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        if content is self.table:
            self.resolve_template_files()
            content = self.table
        if isinstance(content, str) and content.endswith(".sql") and id(content) not in (seen_oids or ()):
            return (jinja_env or self.get_template_env()).from_string(content).render(context)
        return super().render_template(content, context, jinja_env, seen_oids)

    def _is_literal_in_dag(self, table: str) -> bool:
        """Whether the DAG's own code gives this `table`. It does not if `expand` took the value from an XCom."""
        dag = self.get_dag()
        mapped: Any = dag.task_dict.get(self.task_id) if dag else None
        if not hasattr(mapped, "expand_input") or mapped.partial_kwargs.get("table") == table:
            return True
        expanded = mapped.expand_input.value
        if isinstance(expanded, dict):
            return isinstance(expanded.get("table"), list | tuple) and table in expanded["table"]
        return isinstance(expanded, list) and any(
            isinstance(each, dict) and each.get("table") == table for each in expanded
        )

    def _details_for_links(self) -> dict[str, Any]:
        """What the task's links need to know, beside its table."""
        raise NotImplementedError

    @property
    def _target(self) -> str | DdlFile:
        """The table's name or its file, once the task's templates have been rendered."""
        if not (self._table_file and self._is_literal_in_dag(self._table_file)):
            return self.table
        if self.table == self._table_file:
            return resolve_table(self._table_file, sql_folders(self.get_dag()))
        return parse_ddl(self._table_file, self.table)

    def _push_target_for_links(self, context: Context) -> None:
        """Push the XCom that the task's links read. It is pushed early, so that they work while the task runs."""
        target = {"table": table_name(self._target), **self._details_for_links()}
        instance: Any = (context or {}).get("ti")
        if getattr(instance, "map_index", None) not in (None, -1):
            target["label"] = getattr(instance, "rendered_map_index", None) or getattr(self, "reads", None)
        push_xcom(context, TARGET_XCOM, target)
