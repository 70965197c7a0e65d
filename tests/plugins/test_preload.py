import gc
import sys

import pytest

from bookshop_plugins import preload


@pytest.mark.parametrize("command", ["triggerer", "api-server"])
def test_only_the_triggerer_has_its_imports_kept_from_the_collector(monkeypatch, command):
    monkeypatch.setattr(sys, "argv", ["airflow", command])
    gc.unfreeze()
    preload.on_starting(None)
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    assert bool(frozen) == (command == "triggerer")
