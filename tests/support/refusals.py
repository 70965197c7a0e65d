"""Telling which of the engine's refusals a test has met, so that a new one cannot go without a test of its remedy."""

import ast
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import bookshop_ingest
from bookshop_ingest.common import errors

ENGINE = Path(bookshop_ingest.__file__).parent
# `ask` stands for the question about totals, which it raises for its callers.
_MAKERS = {"Refusal", "NoTable", "EmptyFile", "NotFound", "TooManyRejects", "Doubt", "row_too_long", "ask"}


def modules(*patterns):
    return {path for pattern in patterns for path in ENGINE.glob(pattern)}


@contextmanager
def every_refusal_met(paths):
    """Fails afterwards if one of these modules has a refusal that was never made."""
    met, make = set(), errors.LoadError.__init__

    def noting(error, *arguments):
        frame = sys._getframe()
        while frame := frame.f_back:
            met.add((frame.f_code.co_filename, frame.f_lineno))
        make(error, *arguments)

    with patch.object(errors.LoadError, "__init__", noting):
        yield
    unmet = [
        f"{path.relative_to(ENGINE)}:{call.lineno}"
        for path in sorted(paths)
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", getattr(call.func, "attr", "")) in _MAKERS
        if not any((str(path), line) in met for line in range(call.lineno, call.end_lineno + 1))
    ]
    assert not unmet, f"No case follows the remedy of: {', '.join(unmet)}"
