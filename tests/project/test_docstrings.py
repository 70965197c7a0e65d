"""An editor's help explains every argument of an operator, or names the base class that does."""

import inspect
import re

import pytest
from airflow.sdk import BaseOperator
from airflow.triggers.base import BaseTrigger

import bookshop

CLASSES = [
    each
    for each in vars(bookshop).values()
    if inspect.isclass(each) and issubclass(each, BaseOperator | BaseTrigger) and each.__module__ == "bookshop"
]


def with_bases(cls):
    """The class, and those of its bases that are Bookshop's."""
    return [each for each in cls.__mro__ if each in CLASSES]


def arguments(cls):
    constructors = [vars(each)["__init__"] for each in with_bases(cls) if "__init__" in vars(each)]
    names = {name for each in constructors for name in inspect.signature(each).parameters}
    return {name for name in names - {"self", "kwargs"} if not name.startswith("_")}


def explained(cls):
    return set(re.findall(r":param (\w+): \S", cls.__doc__))


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_each_argument_is_explained_by_the_class_or_by_a_base_that_it_names(cls):
    named_bases = [base for base in with_bases(cls) if f"`{base.__name__}`" in cls.__doc__]
    assert arguments(cls)
    assert arguments(cls) == explained(cls).union(*map(explained, named_bases))
