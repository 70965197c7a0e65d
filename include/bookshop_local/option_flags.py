"""The command's flag for each option in `Options`. An option's shape says how its value is typed."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from bookshop_ingest import Option, Options, Scope, Shape

# These arguments of a load say what it reads, so they are not in `Options`. Errors name them all the same.
_SOURCE_FLAGS = {"api": "--api JSON", "pattern": "--pattern", "start": "--start", "pgp_conn_id": "--pgp-conn-id"}
_METAVARS = {
    Shape.TEXTS: "A,B",
    Shape.ONE_OR_MORE_NAMES: "A,B",
    Shape.NUMBERS_BY_NAME: "A=1.5,B=4",
    Shape.WHOLE_NUMBERS_BY_NAME: "A=13,B=4",
    Shape.TEXTS_BY_NAME: "JSON",
    Shape.FUNCTION: "MODULE:NAME",
}


def options_of(command: str) -> list[Option]:
    """The options for which `load` or `describe` has a flag."""
    # The one duration, `expect_every`, watches a schedule, which a load by hand does not have.
    options = [each for each in Options.declared(Scope.ALL, Scope.FILES) if each.shape is not Shape.DURATION]
    return [each for each in options if each.describe] if command == "describe" else options


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    """Add a flag for each of the command's options. One that is not given is None."""
    for option in options_of(command):
        help_text = option.help.replace("%", "%%")
        if option.default:
            help_text += f" (default: {option.default})"
        parser.add_argument(_flag(option), dest=option.name, default=None, help=help_text, **_parsing(option))


def with_flag_hints(message: str) -> str:
    """An error's message, followed by the flag for each option that it names."""
    flags = {option.name: _usage(option) for option in options_of("load")} | _SOURCE_FLAGS
    hints = [f"{name}= is {flag}" for name, flag in flags.items() if re.search(rf"\b{name}=", message)]
    return f"{message}\nOn the command line, {'; '.join(hints)}." if hints else message


def _flag(option: Option) -> str:
    return option.repeated_flag or f"--{option.name.replace('_', '-')}"


def _has_no_form(option: Option) -> bool:
    """Whether a boolean also needs a `--no-` flag, because leaving its flag out does not mean False."""
    return option.shape is Shape.BOOLEAN and option.default is not False


def _usage(option: Option) -> str:
    """The flag as a hint shows it: with its value, where the form of that is not obvious."""
    flag = _flag(option)
    if _has_no_form(option):
        return f"{flag} or --no-{flag.removeprefix('--')}"
    if option.shape is Shape.RENAMES:
        return f"{flag} 'Their name=column' (or 'Their name=' to drop it)"
    if option.shape in _METAVARS:
        return f"{flag} {shlex.quote(option.metavar or _METAVARS[option.shape])}"
    return flag


def _parsing(option: Option) -> dict[str, Any]:
    """The arguments of `add_argument` that turn what is typed into the option's value."""
    if option.shape is Shape.BOOLEAN:
        return {"action": argparse.BooleanOptionalAction if _has_no_form(option) else "store_true"}
    metavar = option.metavar or _METAVARS.get(option.shape)
    if option.shape is Shape.CHOICE:
        return {"choices": option.choices, "metavar": metavar}
    if option.shape is Shape.RENAMES:
        return {"action": _CollectRenames, "metavar": metavar}
    if option.repeated_flag:
        return {"action": _CollectTexts, "metavar": metavar}
    if option.shape is Shape.TEXT:
        return {"action": _StoreText, "metavar": metavar}
    parsers: dict[Shape, Callable[[str], object]] = {
        Shape.NUMBER: float,
        Shape.WHOLE_NUMBER: int,
        Shape.TEXTS: lambda text: text.split(","),
        Shape.ONE_OR_MORE_NAMES: lambda text: [name.strip() for name in text.split(",")],
        Shape.NUMBERS_BY_NAME: partial(_numbers_by_name, float),
        Shape.WHOLE_NUMBERS_BY_NAME: partial(_numbers_by_name, int),
        Shape.TEXTS_BY_NAME: json_object,
        Shape.FUNCTION: _import_function,
    }
    return {"type": parsers[option.shape], "action": _StoreOrAdd, "metavar": metavar}


def json_object(text: str) -> object:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    raise argparse.ArgumentTypeError('write it as a JSON object, as in \'{"name": "value"}\'')


def _numbers_by_name(as_number: Callable[[str], float], text: str) -> dict[str, float]:
    try:
        return {name.strip(): as_number(number) for name, number in (each.rsplit("=", 1) for each in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError("write it as in isbn=13,qty=4") from None


def _import_function(name: str) -> object:
    """Import a function by its `module:name`, from the current folder or from Python's path."""
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot import {name}: {error}") from None


class _StoreOrAdd(argparse.Action):
    """Stores a flag's value. If that is a list or a dictionary, each further use of the flag adds to it."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest)
        if isinstance(earlier, list):
            values = earlier + values
        elif isinstance(earlier, dict):
            values = earlier | values
        setattr(namespace, self.dest, values)


class _StoreText(argparse.Action):
    """Stores a flag's text, even `--`, which argparse hands over as an empty list before Python 3.13."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        self.store(namespace, "--" if values == [] else str(values))

    def store(self, namespace: argparse.Namespace, text: str) -> None:
        setattr(namespace, self.dest, text)


class _CollectTexts(_StoreText):
    """Collects each use of a flag such as `--null-value TEXT` into one list."""

    def store(self, namespace: argparse.Namespace, text: str) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), text])


class _CollectRenames(_StoreText):
    """Collects each use of a flag such as `--column NAME=COLUMN` into one dictionary."""

    def store(self, namespace: argparse.Namespace, text: str) -> None:
        name, equals, new_name = text.rpartition("=")
        if not equals:
            raise argparse.ArgumentError(None, f"{self.option_strings[0]} takes {self.metavar}, or NAME= to drop one")
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {name: new_name or None})
