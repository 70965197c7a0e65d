# Throwaway connections to the services in docker-compose.override.yml.
# `./dev` reads this file too, and points each at its own copy on loopback.
# Airflow's form for editing a connection shows only the extras that it has, so those that are unset are null here.
airflow:
  connections:
    - conn_id: bookshop_api_default
      conn_type: bookshop
      conn_host: http://standin:8000/api
      conn_password: stand-in-token
      conn_extra: >-
        {"api_version": "v2", "until_param": "until", "console_url": "http://localhost:8900/console",
        "key_header": null, "oauth_url": null, "oauth_client_in": null, "scope": null, "refresh_token": null,
        "secret_headers": null, "timeout": null, "max_concurrency": null}
    - conn_id: bookshop_storage_default
      conn_type: bookshop_storage
      conn_login: stand-in-key
      conn_password: stand-in-secret
      conn_extra: >-
        {"bucket": "bookshop-partners", "region_name": "us-east-1", "endpoint_url": "http://standin:9000",
        "role_arn": null}
    - conn_id: bookshop_warehouse_default
      conn_type: bookshop_warehouse
      conn_host: warehouse
      conn_port: 5432
      conn_schema: warehouse
      conn_login: loader
      conn_password: stand-in-password
    - conn_id: erp
      conn_type: postgres
      conn_host: erp
      conn_port: 5432
      conn_schema: erp
      conn_login: erp
      conn_password: stand-in-password
    - conn_id: bookshop_lineage_default
      conn_type: http
      conn_host: http://standin:8000/lineage
      conn_password: stand-in-lineage-token
    - conn_id: slack_default
      conn_type: slackwebhook
      conn_password: http://standin:8000/slack/on-call
    - conn_id: slack_analysts
      conn_type: slackwebhook
      conn_password: http://standin:8000/slack/analysts
    - conn_id: slack_api_default
      conn_type: slack
      conn_password: xoxb-stand-in
      conn_extra: '{"base_url": "http://standin:8000/slack/api/"}'
    - conn_id: smtp_default
      conn_type: smtp
      conn_host: standin
      conn_port: 2525
      conn_extra: '{"from_email": "airflow@example.com", "disable_tls": true, "disable_ssl": true}'
  pools: []
  variables:
    - variable_name: bookshop_alert_email
      variable_value: data-alerts@example.com
