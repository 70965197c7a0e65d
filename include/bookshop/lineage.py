"""What loads and checks report to OpenLineage.

This is imported only when the OpenLineage provider asks a task for its lineage, so that provider is installed.

Tables are named as dbt and Airflow's SQL operators name them, which is what joins the graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.sqlparser import SQLParser
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset as column_lineage
from openlineage.client.facet_v2 import data_quality_assertions_dataset as assertions
from openlineage.client.facet_v2 import input_statistics_input_dataset as input_statistics
from openlineage.client.facet_v2 import output_statistics_output_dataset as output_statistics
from openlineage.client.facet_v2 import schema_dataset

from bookshop_ingest import spellings

if TYPE_CHECKING:
    from bookshop_ingest import RunReport, Table


def of_load(source_url: str, hook: Any, report: RunReport) -> OperatorLineage[Any, Any]:
    """A load's lineage: its source, and its table and child tables with the rows written to each.

    :param source_url: the URL of the feed's prefix, endpoint or table
    """
    assert report.tables
    receipt = report.receipt
    source = InputDataset(
        *_source_name(source_url),
        inputFacets={"inputStatistics": input_statistics.InputStatisticsInputDatasetFacet(rowCount=receipt.read)},
    )
    tables = [_output(hook, report.tables.table, receipt.inserted + receipt.updated)]
    for child in report.tables.children:
        tables.append(_output(hook, child.table, receipt.children.get(child.name, {}).get("inserted", 0)))
    return OperatorLineage(inputs=[source], outputs=tables)


def of_mirror(hook: Any, reports: Mapping[str, RunReport]) -> OperatorLineage[Any, Any]:
    """A mirror's lineage. Each table's column lineage names its own source, which tells the pairs apart.

    :param reports: by the URL of the source's table
    """
    inputs, outputs = [], []
    for url, report in reports.items():
        own = of_load(url, hook, report)
        [source], [table] = own.inputs, own.outputs
        pairs = {
            name: column_lineage.Fields([column_lineage.InputField(source.namespace, source.name, theirs)])
            for name, theirs in report.source_columns.items()
        }
        table.facets["columnLineage"] = column_lineage.ColumnLineageDatasetFacet(fields=pairs)
        inputs.append(source)
        outputs.append(table)
    return OperatorLineage(inputs=inputs, outputs=outputs)


def of_check(
    hook: Any, table: str, *, rows: int | None = None, has_rows: bool | None = None
) -> OperatorLineage[Any, Any]:
    """A check's lineage: the table that it read, and what it found.

    :param rows: how many the check counted
    :param has_rows: what it found, if it asked whether there are any
    """
    if not (name := _table_name(hook, table)):
        return OperatorLineage()
    facets: dict[str, Any] = {}
    if rows is not None:
        facets["inputStatistics"] = input_statistics.InputStatisticsInputDatasetFacet(rowCount=rows)
    if has_rows is not None:
        found = [assertions.Assertion("has_rows", has_rows)]
        facets["dataQualityAssertions"] = assertions.DataQualityAssertionsDatasetFacet(found)
    return OperatorLineage(inputs=[InputDataset(*name, inputFacets=facets)])


def of_export(hook: Any, table: str, url: str) -> OperatorLineage[Any, Any]:
    name = _table_name(hook, table)
    return OperatorLineage(inputs=[InputDataset(*name)] if name else [], outputs=[OutputDataset(*_source_name(url))])


def _source_name(url: str) -> tuple[str, str]:
    """A URL's namespace and name in OpenLineage, without its login or query, either of which may hold a secret."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    if parts.scheme == "s3":
        return f"s3://{host}", url.removeprefix(f"s3://{host}").strip("/") or "/"
    if parts.scheme not in ("http", "https", "sftp", "ftp"):  # It is a database's table.
        return f"{parts.scheme}://{host}", parts.path.lstrip("/")
    # Airflow's own SFTP operator calls a server's files `file://`.
    return f"{'file' if parts.scheme == 'sftp' else parts.scheme}://{host}", parts.path.rstrip("/") or "/"


def _table_name(hook: Any, table: str) -> tuple[str, str] | None:
    """A table's namespace and name in OpenLineage, or None if the hook knows nothing of OpenLineage."""
    if not (database := hook.get_openlineage_database_info(hook.connection)):
        return None
    parts = ("public", *spellings(table)[-1])[-2:]
    return SQLParser.create_namespace(database), ".".join(filter(None, [database.database, *parts]))


def _output(hook: Any, table: Table, rows_written: int) -> OutputDataset:
    fields = [schema_dataset.SchemaDatasetFacetFields(each.name, each.type.sql) for each in table.columns.values()]
    namespace, name = _table_name(hook, table.name) or ("", table.name)
    return OutputDataset(
        namespace,
        name,
        facets={"schema": schema_dataset.SchemaDatasetFacet(fields=fields)},
        outputFacets={"outputStatistics": output_statistics.OutputStatisticsOutputDatasetFacet(rowCount=rows_written)},
    )
