"""DAGs that know nothing of Bookshop."""

import os
import signal
import time
from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetAlias, BaseHook, task
from airflow.sdk.exceptions import AirflowSkipException

QUICK_RETRY = {"retries": 1, "retry_delay": timedelta(seconds=1)}

with DAG("every_outcome", schedule=None):

    @task(outlets=[Asset("plain.asset"), AssetAlias("plain.alias")])
    def succeeds():
        pass

    @task(**QUICK_RETRY)
    def retries(ti=None):
        assert ti.try_number > 1

    @task
    def fails():
        raise ValueError(f"no luck with {BaseHook.get_connection('bookshop_api_default').password}\nsecond line")

    @task
    def skips():
        raise AirflowSkipException

    @task.branch
    def branches():
        return "taken"

    @task(**QUICK_RETRY)
    def killed():
        os.kill(os.getpid(), signal.SIGKILL)

    @task
    def mapped(number):
        assert number

    @task
    def marked():
        time.sleep(300)

    succeeds() >> marked()
    retries(), skips(), killed(), mapped.expand(number=[0, 1])
    fails() >> EmptyOperator(task_id="blocked")
    branches() >> [EmptyOperator(task_id="taken"), EmptyOperator(task_id="not_taken")]

with DAG("one_task", schedule=None):
    succeeds()
