"""Bookshop's loading engine. It imports nothing from Airflow.

    sources  ->  batches  ->  contract  ->  load  ->  postgres

`feeds` joins a source to its load. docs/architecture.md has a map of the modules.
"""
