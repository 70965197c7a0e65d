"""Each option is declared once, and reaches the engine by every way in. A new option needs no edit here."""

import argparse
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from types import SimpleNamespace
from typing import Literal

import pytest
from airflow.sdk import DAG

from bookshop import (
    BookshopApiHook,
    BookshopApiToWarehouseOperator,
    BookshopExportToWarehouseOperator,
    BookshopFilesToWarehouseOperator,
    BookshopSqlToWarehouseOperator,
    BookshopWarehouseHook,
)
from bookshop_ingest import Destination, Option, Options, Refusal, Scope, Shape
from bookshop_local import cli, file_commands, load_feed, option_flags
from tests.support.context import run

SOURCES = {
    BookshopFilesToWarehouseOperator: {"prefix": "in/"},
    BookshopApiToWarehouseOperator: {"endpoint": "items"},
    BookshopExportToWarehouseOperator: {"endpoint": "items"},
    BookshopSqlToWarehouseOperator: {"conn_id": "erp", "source": "items"},
}
# For each shape, a value and how it is typed after a flag.
SAMPLES = {
    Shape.TEXT: ("^", "^"),
    Shape.NUMBER: (0.75, "0.75"),
    Shape.WHOLE_NUMBER: (7, "7"),
    Shape.DURATION: (timedelta(days=3), None),
    Shape.TEXTS: (["a"], "a"),
    Shape.ONE_OR_MORE_NAMES: (["a", "b"], "a, b"),
    Shape.NUMBERS_BY_NAME: ({"a": 0.5, "b": 2}, "a=0.5,b=2"),
    Shape.WHOLE_NUMBERS_BY_NAME: ({"a": 1, "b": 2}, "a=1,b=2"),
    Shape.TEXTS_BY_NAME: ({"a": "b"}, '{"a": "b"}'),
    Shape.RENAMES: ({"A": None}, "A="),
    Shape.FUNCTION: (json.load, "json:load"),
}
KNOWN_NAMES = {"timezone": "Europe/Berlin", "encoding": "cp1250"}


def each_of(options):
    return pytest.mark.parametrize("option", options, ids=lambda option: option.name)


def sample(option):
    """A value that is not the option's default, and the command's words for it."""
    flag = option.repeated_flag or "--" + option.name.replace("_", "-")
    if option.shape is Shape.BOOLEAN:
        return (True, [flag]) if option.default is False else (False, [f"--no-{flag[2:]}"])
    if option.shape is Shape.CHOICE:
        value = typed = next(choice for choice in option.choices if choice != option.default)
    elif option.name in KNOWN_NAMES:
        value = typed = KNOWN_NAMES[option.name]
    else:
        value, typed = SAMPLES[option.shape]
    return value, [flag, typed]


class Reached(BaseException):
    """Stops a load as it enters the engine, and carries its options."""


def stop_with_options(*arguments, **named):
    raise Reached(next(each for each in (*arguments, *named.values()) if isinstance(each, Options)))


@pytest.fixture
def assert_reaches_engine(connections, monkeypatch):
    monkeypatch.setattr(Destination, "__init__", stop_with_options)
    monkeypatch.setattr(file_commands, "describe", stop_with_options)

    def check(option, load):
        given = {option.name: sample(option)[0]}
        with pytest.raises(Reached) as reached:
            load(**given)
        assert asdict(reached.value.args[0]) == asdict(Options()) | given

    return check


@each_of(Options.declared(Scope.ALL, Scope.FILES))
def test_an_option_reaches_the_engine_through_each_operator_that_takes_it(assert_reaches_engine, option):
    for operator in SOURCES if option.scope is Scope.ALL else [BookshopFilesToWarehouseOperator]:
        task = {"task_id": "load", "table": "t", **SOURCES[operator]}
        assert_reaches_engine(option, lambda make=operator, task=task, **given: run(make(**task, **given)))


@each_of(Options.declared(*Scope))
def test_an_option_reaches_the_engine_through_the_hooks(assert_reaches_engine, option):
    assert_reaches_engine(option, lambda **given: BookshopWarehouseHook().copy_into("a.csv", table="t", **given))
    assert_reaches_engine(option, lambda **given: BookshopApiHook().load_to_warehouse([], "t", **given))


@each_of(option_flags.options_of("load"))
def test_an_option_reaches_the_engine_through_the_command(assert_reaches_engine, project, option):
    value, words = sample(option)
    arguments = cli._parser().parse_args(["load", __file__, "--table", "t", *words])
    assert_reaches_engine(option, lambda **_: file_commands.load(project, arguments))
    assert load_feed._options_from_flags(arguments) == {"table": "t", option.name: value}
    assert f"{option.name}= is --" in option_flags.with_flag_hints(f"pass {option.name}=")
    if option.describe:
        arguments = cli._parser().parse_args(["describe", __file__, *words])
        assert_reaches_engine(option, lambda **_: file_commands.describe_source(project, arguments))


def test_only_two_options_have_no_flag():
    with_flags = option_flags.options_of("load")
    assert [each.name for each in Options.declared(*Scope) if each not in with_flags] == ["expect_every", "batch_rows"]


@each_of(Options.declared(Scope.ALL, Scope.FILES))
def test_an_option_works_as_any_argument_of_an_operator(option):
    value, operator = sample(option)[0], BookshopFilesToWarehouseOperator
    with DAG("options", default_args={option.name: value}):
        assert getattr(operator(task_id="by_default_args", prefix="in/", table="t"), option.name) == value
    with DAG("options"):
        assert getattr(operator(task_id="plain", prefix="in/", table="t", **{option.name: value}), option.name) is value
        fixed = operator.partial(task_id="fixed", table="t", **{option.name: value}).expand(prefix=["in/"])
        varied = operator.partial(task_id="varied", table="t", prefix="in/").expand(**{option.name: [value]})
    assert getattr(fixed.unmap({"prefix": "in/"}), option.name) == value
    assert getattr(varied.unmap({option.name: value}), option.name) == value


def test_an_option_for_files_is_no_argument_of_the_other_loads():
    assert inspect.signature(BookshopFilesToWarehouseOperator.__init__).parameters["sheet"].default is None
    with pytest.raises(TypeError, match="sheet"):
        BookshopApiToWarehouseOperator(task_id="load", endpoint="items", table="t", sheet="Stock")


def test_an_option_that_its_holder_lacks_is_an_error_and_not_the_default():
    with pytest.raises(AttributeError, match="columns"):
        Options.of(SimpleNamespace(), Options.declared(Scope.ALL))


@pytest.mark.parametrize(
    ("annotation", "default", "wrong"),
    [
        (bool | None, None, "yes"),
        (bool, True, "yes"),
        (Literal["a", "b", "c"], "a", "d"),
        (int | None, None, 1.5),
        (Mapping[str, float] | None, None, {"a": "1"}),
        (Sequence[str], (), "a"),
    ],
)
def test_a_new_option_gets_its_check_and_its_flag_from_its_type(monkeypatch, annotation, default, wrong):
    option = Option(name="brand_new", type=annotation, default=default, help="100% new")
    monkeypatch.setattr(Options, "declared", lambda *scopes: [option])
    value, words = sample(option)
    assert cli._parser().parse_args(["load", *words]).brand_new == value
    option.check(value)
    with pytest.raises(Refusal, match="brand_new= must"):
        option.check(wrong)


def test_a_flag_that_is_repeated_adds_to_its_list_or_its_names():
    option_flags.add_flags(parser := argparse.ArgumentParser(), "load")
    typed = "--personal a,b --personal c --implied-decimals a=2 --implied-decimals b=1 --min-rows 1 --min-rows 2"
    given = parser.parse_args(typed.split())
    assert (given.personal, given.implied_decimals, given.min_rows) == (["a", "b", "c"], {"a": 2, "b": 1}, 2)
