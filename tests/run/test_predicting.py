"""What a `predict_step` gives, as rows."""

import numpy as np
import pytest
import torch

from lightning_lm import UserError
from lightning_lm.run.predicting import rows_of

PAIRS = torch.tensor([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("output", "rows"),
    [
        (PAIRS, [{"prediction": [1, 2]}, {"prediction": [3, 4]}]),
        (PAIRS[0].bfloat16(), [{"prediction": 1.0}, {"prediction": 2.0}]),
        (["a", "b"], [{"prediction": "a"}, {"prediction": "b"}]),
        ("one text", [{"prediction": "one text"}]),
        ([{"box": PAIRS[0]}], [{"box": [1, 2]}]),
        ((PAIRS[0], np.array([5, 6])), [{"prediction_0": n, "prediction_1": n + 4} for n in (1, 2)]),
        ({"id": ("a", "b"), "loss": torch.tensor(0.5)}, [{"id": name, "loss": 0.5} for name in "ab"]),
    ],
)
def test_rows(output, rows):
    assert rows_of(output) == rows


def test_what_is_no_table_is_refused():
    with pytest.raises(UserError, match="numbers of rows"):
        rows_of({"a": PAIRS, "b": [1, 2, 3]})
    with pytest.raises(UserError, match="cannot hold"):
        rows_of([object()])
