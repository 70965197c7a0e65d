"""Stand-ins for the shop's API, S3, Slack, mail and the lineage service. They need no Airflow."""
