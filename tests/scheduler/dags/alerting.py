from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, task

from bookshop_plugins.notifiers import BookshopSlackNotifier

ALERTS = [
    BookshopSlackNotifier(),
    SmtpNotifier(
        to="data-alerts@example.com", subject="{{ dag.dag_id }} failed", html_content="The run {{ run_id | e }}"
    ),
]

with DAG("middle_fails", schedule=None, on_failure_callback=ALERTS):

    @task
    def step(error):
        if error:
            raise RuntimeError(error)

    (
        step.override(task_id="first")("")
        >> step.override(task_id="middle")("<!channel> & co")
        >> step.override(task_id="last")("")
    )
