from airflow.sdk import DAG, chain, task

with DAG("bench_chain", schedule=None):

    @task
    def nothing():
        pass

    chain(*(nothing() for _ in range(30)))
