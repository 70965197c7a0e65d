"""Bookshop's loading engine. It imports nothing from Airflow.

API pages | export | file  ->  Arrow batches  ->  checked against the table  ->  COPY
                                                        \\-> rejects       ->  merge + ledger

`api` and `files` make batches, `warehouse` loads them, and `loads` joins the two.
"""
