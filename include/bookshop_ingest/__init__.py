"""Bookshop's loading engine. It imports nothing from Airflow.

    sources  ->  batches  ->  contract  ->  load  ->  postgres

`feeds` joins a source to its load. docs/architecture.md has a map of the modules.

Code outside the engine uses only the names that `__init__.pyi` lists, and those in `inspection`.
"""

import lazy_loader

# Each name is imported when it is first used, so that parsing a DAG does not pay for Arrow or boto3.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
