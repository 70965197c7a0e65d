"""
### Redshift

Sends a table that Bookshop has loaded and checked on to Redshift: as Parquet to S3, and from there with Redshift's own
`COPY`. `COPY` matches columns by position, so both tables must have them in the same order. Bookshop's checks work on
Redshift as on any SQL connection.

**It has never been run against Redshift.** The tests run it through Amazon's operator and driver,
against PostgreSQL and a stand-in for the `COPY`. It needs the connections `redshift_default` and `aws_default`.
"""

from airflow.providers.amazon.aws.transfers.s3_to_redshift import S3ToRedshiftOperator
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from bookshop import BookshopWarehouseToS3Operator, HasRowsOperator
from bookshop_plugins.notifiers import BookshopSlackNotifier

with DAG(
    "example_redshift",
    schedule=None,
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    doc_md=__doc__,
    tags=["example"],
):
    export = BookshopWarehouseToS3Operator(task_id="export_stock", table="raw.stock", prefix="exports/stock/")
    create = SQLExecuteQueryOperator(
        task_id="create_table",
        conn_id="redshift_default",
        sql="""
            create table if not exists public.stock (
                isbn char(13), region varchar(8), on_hand integer, on_order integer, _load_id bigint
            )
        """,
    )
    copy = S3ToRedshiftOperator(
        task_id="copy_stock",
        redshift_conn_id="redshift_default",
        s3_bucket="{{ macros.bookshop.bucket() }}",
        s3_key="{{ ti.xcom_pull('export_stock').split('/', 3)[3] }}",
        schema="public",
        table="stock",
        copy_options=["format as parquet", "manifest"],
        method="REPLACE",
    )
    check = HasRowsOperator(task_id="check_stock", table="public.stock", redshift_conn_id="redshift_default")

    [export, create] >> copy >> check
