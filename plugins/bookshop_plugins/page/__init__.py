"""The Bookshop page in Airflow's UI: tables, loads and rejects. It only reads."""
