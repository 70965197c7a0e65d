"""The Airflow DAG that undoes, accepts and erases. The buttons on the Bookshop page need it."""

from airflow.sdk import DAG

from bookshop_plugins.notifiers.repairs import BookshopRepairNotifier
from bookshop_plugins.repair_dag import repair_dag

dag: DAG = repair_dag(BookshopRepairNotifier("slack_default", "#data-alerts"), tags=["bookshop"])
