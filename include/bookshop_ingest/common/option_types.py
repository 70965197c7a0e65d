"""How an option is declared, and what follows from its type. The options themselves are in `options`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field
from datetime import timedelta
from enum import Enum, auto
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from bookshop_ingest.common.errors import Refusal


class Scope(Enum):
    """Which loads take an option."""

    ALL = auto()
    FILES = auto()
    HOOKS = auto()  # Only the hooks' methods take it: no operator does, and the command has no flag for it.


class Shape(Enum):
    """The kinds of value that an option can take. Each says what a refusal of a wrong value asks for."""

    BOOLEAN = "be True or False"
    CHOICE = "be one of its choices"
    TEXT = "be a text"
    NUMBER = "be a number, 0 or more"
    WHOLE_NUMBER = "be a whole number, 0 or more"
    DURATION = "be a timedelta above 0, as in timedelta(days=8)"
    TEXTS = "be a list of texts"
    ONE_OR_MORE_NAMES = "be a name or a list of names"
    NUMBERS_BY_NAME = "map names to numbers"
    WHOLE_NUMBERS_BY_NAME = "map names to whole numbers"
    TEXTS_BY_NAME = "map names to texts"
    RENAMES = "map names to other names, or to None"
    FUNCTION = "be a function"


# The key is an option's type, less any `| None` and any `| Literal[...]`.
_SHAPES: dict[Any, Shape] = {
    frozenset([bool]): Shape.BOOLEAN,
    frozenset(): Shape.CHOICE,
    frozenset([str]): Shape.TEXT,
    frozenset([float]): Shape.NUMBER,
    frozenset([int]): Shape.WHOLE_NUMBER,
    frozenset([timedelta]): Shape.DURATION,
    frozenset([Sequence[str]]): Shape.TEXTS,
    frozenset([str, Sequence[str]]): Shape.ONE_OR_MORE_NAMES,
    frozenset([Mapping[str, float]]): Shape.NUMBERS_BY_NAME,
    frozenset([Mapping[str, int]]): Shape.WHOLE_NUMBERS_BY_NAME,
    frozenset([Mapping[str, str]]): Shape.TEXTS_BY_NAME,
    frozenset([Mapping[str, str | None]]): Shape.RENAMES,
}


def option(default: Any, help: str, **details: Any) -> Any:
    """Declare a field of `Options`. The details are the further fields of `Option`."""
    return field(default=default, metadata={"help": help, **details})


@dataclass(frozen=True, kw_only=True)
class Option:
    """One option's declaration, from which the operators' arguments and the command's flags are made.

    :param type: the field's annotation, which gives the option its shape and its choices
    :param help: the text for the operator's docstring and for `--help`
    :param describe: whether the command `describe` takes it too
    :param must: how the refusal of a wrong value goes on after "name= must", if the shape's own words are too vague
    :param is_checked: False lets a value of any type pass
    :param repeated_flag: a flag that is given once for each item, in place of one that is named after the option
    :param metavar: how `--help` shows the flag's value
    """

    name: str
    type: Any
    default: Any
    help: str
    scope: Scope = Scope.ALL
    describe: bool = False
    must: str | None = None
    is_checked: bool = True
    repeated_flag: str | None = None
    metavar: str | None = None

    @classmethod
    def of_field(cls, declared: Field[Any]) -> Option:
        return cls(name=declared.name, type=declared.type, default=declared.default, **declared.metadata)

    @cached_property
    def shape(self) -> Shape:
        types = {each for each in self._alternatives if each is not NoneType and get_origin(each) is not Literal}
        if any(get_origin(each) is Callable for each in types):
            return Shape.FUNCTION
        return _SHAPES[frozenset(types)]

    @cached_property
    def choices(self) -> tuple[Any, ...]:
        """The values that the type spells out: True and False for a `bool`, and those of any `Literal`."""
        booleans = (True, False) if bool in self._alternatives else ()
        literals = [value for each in self._alternatives if get_origin(each) is Literal for value in get_args(each)]
        return (*booleans, *literals)

    @property
    def may_be_none(self) -> bool:
        return NoneType in self._alternatives

    @property
    def _alternatives(self) -> tuple[Any, ...]:
        return get_args(self.type) if get_origin(self.type) in (Union, UnionType) else (self.type,)

    def check(self, value: Any) -> None:
        """Refuse a value that does not have the option's shape."""
        if self.is_checked and not self._fits(value):
            raise self.refusal()

    def refusal(self) -> Refusal:
        if self.shape in (Shape.BOOLEAN, Shape.CHOICE):
            return Refusal(f"{self.name}= must be {' or '.join(map(repr, self.choices))}")
        return Refusal(f"{self.name}= must {self.must or self.shape.value}")

    def _fits(self, value: Any) -> bool:
        if value is None:
            # The engine reads None as False or as empty, but it cannot count with it.
            return self.may_be_none or self.shape not in (Shape.NUMBER, Shape.WHOLE_NUMBER)
        if value in self.choices:
            return True
        match self.shape:
            case Shape.BOOLEAN | Shape.CHOICE:
                return False
            case Shape.TEXT:
                return isinstance(value, str)
            case Shape.NUMBER:
                return isinstance(value, int | float) and value >= 0
            case Shape.WHOLE_NUMBER:
                return isinstance(value, int) and value >= 0
            case Shape.DURATION:
                return isinstance(value, timedelta) and value > timedelta()
            case Shape.TEXTS:
                return not value or (not isinstance(value, str) and _are_all(value, str))
            case Shape.ONE_OR_MORE_NAMES:
                return isinstance(value, Sequence) and _are_all(value, str)
            case Shape.NUMBERS_BY_NAME:
                return _maps_names_to(value, int | float)
            case Shape.WHOLE_NUMBERS_BY_NAME:
                return _maps_names_to(value, int)
            case Shape.TEXTS_BY_NAME:
                return not value or _maps_names_to(value, str)
            case Shape.RENAMES:
                return isinstance(value, Mapping)
            case Shape.FUNCTION:
                return callable(value)


def _are_all(values: Any, kind: Any) -> bool:
    return isinstance(values, Iterable) and all(isinstance(each, kind) for each in values)


def _maps_names_to(value: Any, kind: Any) -> bool:
    return isinstance(value, Mapping) and _are_all(value, str) and _are_all(value.values(), kind)
