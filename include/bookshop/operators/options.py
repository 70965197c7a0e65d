"""Gives the load operators a keyword argument, an attribute and a `:param:` line for each option in `Options`."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from bookshop_ingest import Option, Options, Scope

Constructor = Callable[..., None]
Class = TypeVar("Class", bound=type)


def takes_options(scope: Scope) -> Callable[[Constructor], Constructor]:
    """Make an operator's `__init__` take the options of one scope, and store each untouched as an attribute."""
    options = Options.declared(scope)

    def decorate(constructor: Constructor) -> Constructor:
        @wraps(constructor)
        def with_options(self: Any, **kwargs: Any) -> None:
            values = {option.name: kwargs.pop(option.name, option.default) for option in options}
            constructor(self, **kwargs)
            for name, value in values.items():
                setattr(self, name, value)

        # Airflow reads the signature to apply `default_args`, and to check the arguments of `partial` and `expand`.
        vars(with_options).update(__signature__=_signature_with(options, constructor), options=options)
        return with_options

    return decorate


def documents_options(operator: Class) -> Class:
    """End an operator's docstring with a `:param:` line for each option that its own `__init__` takes."""
    entries = [
        textwrap.fill(f":param {option.name}: {option.help}", 116, subsequent_indent="    ")
        for option in _own_options(operator)
    ]
    operator.__doc__ = "\n".join([inspect.cleandoc(operator.__doc__ or ""), *entries])
    return operator


def options_taken_by(operator: type) -> list[Option]:
    return [option for base in operator.__mro__ for option in _own_options(base)]


def _own_options(operator: type) -> list[Option]:
    return getattr(vars(operator).get("__init__"), "options", [])


def _signature_with(options: list[Option], constructor: Constructor) -> inspect.Signature:
    signature = inspect.signature(constructor)
    *named, kwargs = signature.parameters.values()
    added = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type)
        for option in options
    ]
    return signature.replace(parameters=[*named, *added, kwargs])
