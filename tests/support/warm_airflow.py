"""Airflow's command, with libraries imported ahead for the tasks that it forks, and with garbage collected rarely."""

import gc
import importlib
import os

gc.set_threshold(100_000)
for name in os.environ["PRELOADED_MODULES"].split():
    importlib.import_module(name)
importlib.import_module("airflow.__main__").main()
