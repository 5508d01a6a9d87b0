"""Switches, numbers and choices are checked by their annotations."""

import inspect
from typing import Literal

import numpy as np
import pytest
from pydantic import PositiveInt

import lightning_lm
from lightning_lm.core.options import checked
from lightning_lm.errors import UserError


@checked("my.")
def options(source, *, size: PositiveInt | None = None, side: Literal["left", "right"] = "left", **others):
    return source, size, side, others


def test_right_values_arrive_unchanged():
    source, size = object(), np.int64(3)
    assert options(source, size=size, more="x") == (source, size, "left", {"more": "x"})
    assert list(inspect.signature(options).parameters) == ["source", "size", "side", "others"]


@pytest.mark.parametrize("value", [0, 2.0, "3", True])
def test_a_wrong_number_is_refused_by_name(value):
    with pytest.raises(UserError, match=rf"my\.size cannot be {value!r}"):
        options(None, size=value)


def test_a_mistyped_choice_gets_its_nearest():
    with pytest.raises(UserError, match="Did you mean 'right'"):
        options(None, side="rihgt")


@pytest.mark.parametrize("key", ["stratify", "shuffle", "group_copies"])
def test_the_text_false_does_not_turn_a_switch_on(key):
    with pytest.raises(UserError, match=rf"data\.{key} cannot be 'false'"):
        lightning_lm.TextClassificationData({"text": ["a"], "label": [1]}, **{key: "false"})
