import pytest
import torch

from lightning_lm import UserError
from lightning_lm.tasks.classification.labels import Labels, unlabelled_marks


def cells(text):
    return [tuple(row.split("|")) for row in text.split(";")]


@pytest.mark.parametrize(
    ("column", "task", "names", "targets"),
    [
        ("1;0;-1;;1.0", "binary", ["0", "1"], [1, 0, 1]),
        ("1;-1", "binary", ["-1", "1"], [1, 0]),
        ("Positive;positive ;Positive;NEG", "binary", ["NEG", "Positive"], [1, 1, 1, 0]),
        ("10.0;2.0;1.0", "multiclass", ["1.0", "2.0", "10.0"], [2, 1, 0]),
        ("-2;-1;0", "multiclass", ["-2", "-1", "0"], [0, 1, 2]),
        ("None;b;a", "multiclass", ["a", "b", "None"], [2, 1, 0]),
        ("0.5;3;NaN;4,25", "regression", ["y"], [0.5, 3, 4.25]),
        (";".join(str(7 * n) for n in range(30)), "regression", ["y"], list(range(0, 210, 7))),
        (";".join(map(str, range(77))), "multiclass", list(map(str, range(77))), list(range(77))),
    ],
)
def test_the_task_is_found_from_the_labels(column, task, names, targets):
    rows = cells(column)
    labels = Labels.find(rows, ["y"], unlabelled_marks(rows))
    assert labels == Labels(task, names)
    assert labels.encode(rows, ["y"], unlabelled_marks(rows, labels), "file")[1].tolist() == targets


def test_several_columns_are_matched_by_name():
    labels = Labels("multilabel", ["joy", "fear"])
    rows, targets = labels.encode(cells("1|0;|;true|1.0"), ["Fear", "joy"], {""}, "file")
    assert (rows.tolist(), targets.tolist()) == ([0, 2], [[0, 1], [1, 1]])


def test_binary_spellings_map_and_other_labels_are_listed():
    labels = Labels("binary", ["positive", "negative"])
    assert labels.encode(cells("0;pos;NEGATIVE;1"), ["y"], {""}, "file")[1].tolist() == [1, 0, 1, 0]
    with pytest.raises(UserError, match=r"'meh' \(2 rows\), '4' .* data row 2"):
        labels.encode(cells("0;meh;4;meh"), ["y"], {""}, "file")
    with pytest.raises(UserError, match="'0'"):
        Labels("binary", ["cat", "dog"]).encode(cells("0;1"), ["y"], {""}, "file")


def test_thresholds_and_the_neutral_band():
    logits = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]).log()
    labels = Labels("binary", ["no", "yes"])
    assert [p.prediction for p in labels.predictions(logits, [0.3], False)] == ["no", "yes", "yes"]
    assert [p.prediction for p in labels.predictions(logits, [0.3, 0.7], True)] == ["no", "neutral", "yes"]
