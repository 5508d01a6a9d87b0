import contextlib
import random

import numpy as np
import pytest
import torch

from lightning_lm import UserError
from lightning_lm.io.texts import read_texts
from lightning_lm.tasks.classification.labels import Labels, relabelled, unlabelled_marks

CODES = [str(4010 + 10 * n) for n in range(25)]


def cells(text):
    return [tuple(row.split("|")) for row in text.split(";")]


@pytest.mark.parametrize(
    ("column", "task", "names", "targets"),
    [
        ("1;0;;1.0", "binary", ["0", "1"], [1, 0, 1]),
        ("1;0;-1", "multiclass", ["-1", "0", "1"], [2, 1, 0]),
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
    assert [p.prediction for p in labels.predictions(labels.probabilities(logits).numpy(), [0.3], False)] == [
        "no",
        "yes",
        "yes",
    ]
    assert [
        p.prediction for p in labels.predictions(labels.probabilities(logits).numpy(), [0.3, 0.7], True)
    ] == ["no", "neutral", "yes"]


def read(column, task=None, name="y", model=None, label_map=None):
    """A column's labels and targets, by way of the reader."""
    file = relabelled(read_texts({"text": ["a text"] * len(column), name: column}), label_map)
    labels = model or Labels.find(file.labels, [name], unlabelled_marks(file.labels), task, file.places)
    marks = unlabelled_marks(file.labels, labels)
    return labels, labels.encode(file.labels, [name], marks, "file", file.places)[1].tolist()


@pytest.mark.parametrize(
    ("column", "names", "targets"),
    [
        ("4.25 n/a 0.5 - 3", ["y"], [4.25, 0.5, 3]),
        ("4,250 0,500 3,5", ["y"], [4.25, 0.5, 3.5]),
        ("4,25 0,5 3,75 2,2", ["y"], [4.25, 0.5, 3.75, 2.2]),
        ("1,200 950.5 12,000", ["y"], [1200, 950.5, 12000]),
        ("1 0 NA ? #N/A None", ["0", "1"], [1, 0]),
        ("spam ham NA", ["ham", "spam"], [1, 0]),
        ("0 1 2 -1", ["0", "1", "2"], [0, 1, 2]),
        ("positive pos positive negative", ["negative", "positive"], [1, 1, 1, 0]),
        ("1 1 0 yes", ["0", "1"], [1, 1, 0, 1]),
        ("spam not_spam not-spam not_spam", ["not_spam", "spam"], [1, 0, 0, 0]),
        ("C C# C++", ["C", "C#", "C++"], [0, 1, 2]),
        ("[deleted] kept", ["[deleted]", "kept"], [0, 1]),
        ("yes,surely yes,maybe no", ["no", "yes,maybe", "yes,surely"], [2, 1, 0]),
        ("['b'] ['a'] []", ["a", "b"], [1, 0]),
        ("[0,0,1] [1,0,0]", ["0", "1", "2"], [2, 0]),
    ],
)
def test_an_odd_cell_does_not_change_the_task(column, names, targets):
    labels, found = read(column.split())
    assert (labels.names, found) == (names, pytest.approx(targets))
    assert labels.task != "multilabel"


@pytest.mark.parametrize(
    ("column", "names"),
    [
        ([["a", "c"], ["b"], ["a"], ["c"]], "abc"),
        ([np.array([0, 2]), np.array([1]), (0,), {2}], "012"),
        (["['a', 'c']", "['b']", '["a"]', "c"], "abc"),
        (["['a' 'c']", "['b']", "['a']", "['c']"], "abc"),
        (['{"choices": ["a", "c"]}', "b", "a", "c"], "abc"),
        (["[1, 0, 1]", "[0, 1, 0]", "[1 0 0]", "[0. 0. 1.]"], "012"),
        (["1,0,1", "0,1,0", "1,0,0", "0,0,1"], "012"),
        (["0, 2", "1", "0", "2"], "012"),
        *[([f"a{separator}c", "b", "a", "c"], "abc") for separator in ["|", ";", ",", ", ", "#"]],
    ],
)
def test_lists_in_a_cell_are_several_labels(column, names):
    targets = [[1, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert read(column) == (Labels("multilabel", list(names)), targets)


@pytest.mark.parametrize(
    ("column", "message", "task", "names"),
    [
        (["0", "1,2", "2"], "row 2: if '1,2' lists", "multilabel", ["0", "1", "2"]),
        (["0", "1,2", "2"], "model.task=regression", "regression", ["y"]),
        (["a", "b", "a b"], "row 3: if 'a b' lists", "multilabel", ["a", "b"]),
        (["Arts", "Arts, old"], "model.task=multiclass", "multiclass", ["Arts", "Arts, old"]),
        (["0.5", "1.5", "three"], "row 3: the label 'three'", "multiclass", ["0.5", "1.5", "three"]),
        (["0", "1"] * 3 + ["0.5"], "row 7: the label '0.5'", "regression", ["y"]),
        (["1.1", "1.10", "1.2"], "model.task=multiclass", "multiclass", ["1.1", "1.10", "1.2"]),
        (["1.1", "1.2", "2.1"] * 2, "codes of categories", "multiclass", ["1.1", "1.2", "2.1"]),
        (CODES, "such as 4010, 4020", "multiclass", CODES),
        (["7", *CODES] * 2, "model.task=regression", "regression", ["y"]),
        (["happy"] * 3 + ["hapy", "sad"], "row 4.*slip for 'happy'", "multiclass", ["happy", "hapy", "sad"]),
    ],
)
def test_a_doubtful_cell_is_refused_until_the_task_settles_it(column, message, task, names):
    with pytest.raises(UserError, match=message):
        read(column)
    assert read(column, task)[0] == Labels(task, names)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["EU", "NA", "APAC"], r"row 2.*data\.unlabelled=\[\]"),
        (["1,200", "3"], "could be 1200 or 1.200"),
        ([[[0, 4, "PER"]], []], "spans"),
        ([[0.2, 0.8], [0.9, 0.1]], "not scores"),
    ],
)
def test_labels_that_cannot_be_told_are_refused(column, message):
    with pytest.raises(UserError, match=message):
        read(column)


SENTIMENT = Labels("binary", ["negative", "positive"])
THREE_WAY = Labels("multiclass", ["positive", "neutral", "negative"])


def test_minus_one_beside_zero_and_one():
    column = [-1, 0, 1]
    assert read(column, "binary") == (Labels("binary", ["0", "1"]), [0, 1])
    assert read(column, model=THREE_WAY)[1] == [2, 1, 0]
    with pytest.raises(UserError, match=r"data\.unlabelled=\[-1\]"):
        read(column, model=SENTIMENT)


def test_two_classes_meet_the_poles_of_three():
    assert (THREE_WAY.poles, SENTIMENT.poles) == ((2, 0), None)
    assert read([0, 1], model=THREE_WAY)[1] == read(["no", "yes"], model=THREE_WAY)[1] == [2, 0]


def test_stars_map_onto_a_models_classes():
    stars = {1: "negative", 2: "negative", 3: None, 4: "positive", "5": "positive"}
    assert read([1.0, 3.0, 5.0, 4.0], model=SENTIMENT, label_map=stars)[1] == [0, 1, 1]
    with pytest.raises(UserError, match=r"model\.labels=\[1,2\].*data\.label_map="):
        read([2, 1], model=SENTIMENT)


def test_a_models_classes_settle_a_list():
    model = Labels("multilabel", ["joy", "fear", "love, true"])
    assert read(["fear,joy", "love, true"], model=model)[1] == [[1, 1, 0], [0, 0, 1]]
    assert read([[1, 0, 1], [0, 0, 0]], model=model)[1] == [[1, 0, 1], [0, 0, 0]]


def test_any_column_is_encoded_by_the_labels_found_in_it_or_refused():
    generator, found = random.Random(0), 0
    pieces = [*"0011223,,.|;[]' -", "a", "b", "NA", "pos", "yes", "no", "-1", "inf", '"', "{", "000"]
    for _ in range(600):
        column = ["".join(generator.choices(pieces, k=generator.randint(1, 3))) for _ in range(4)]
        with contextlib.suppress(UserError):
            labels, targets = read(column)
            found += 1
            assert np.isfinite(targets).all() and 0 < len(targets) <= 4
            assert labels.task == "regression" or np.max(targets) < len(labels.names)
    assert found > 300


@pytest.mark.parametrize(
    ("name", "task", "names", "targets"),
    [
        ("three_way.csv", "multiclass", ["-1", "0", "1"], [2] * 4 + [1] * 4 + [0] * 4),
        (
            "label_lists.csv",
            "multilabel",
            ["0", "1", "2"],
            [[1, 0, 0], [1, 0, 1]] * 2 + [[0, 1, 0], [0, 1, 1]] * 2,
        ),
        ("label_in_list.jsonl", "binary", ["negative", "positive"], [1] * 4 + [0] * 4),
        ("fasttext.txt", "binary", ["negative", "positive"], [1] * 4 + [0] * 4),
        ("score_with_na.csv", "regression", ["score"], [4.2, 0.5, 1.3, 3.8, 4.6]),
        ("score_decimal_comma.csv", "regression", ["score"], [4.25, 0.5, 3.8, 1.333, 3.8, 4.6]),
        ("binary_with_NA.csv", "binary", ["0", "1"], [1, 0, 0, 1, 1]),
    ],
)
def test_the_reported_exports(shared, name, task, names, targets):
    file = read_texts(shared / "inputs/exports" / name)
    labels = Labels.find(file.labels, file.columns.labels, unlabelled_marks(file.labels))
    assert labels == Labels(task, names)
    found = labels.encode(file.labels, file.columns.labels, unlabelled_marks(file.labels, labels), name)[1]
    np.testing.assert_allclose(found, targets, rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "cells", "task"),
    [
        ("account_code", CODES, "multiclass"),
        ("category", ["1.1", "1.10", "1.2"], "multiclass"),
        ("y", [f"0{code}" for code in CODES], "multiclass"),
        ("price", CODES * 2, "regression"),
        ("y", ["1.0", "1.5", "2.0", "2.5"] * 5, "regression"),
    ],
)
def test_codes_are_told_from_quantities(column, cells, task):
    assert Labels.find([(cell,) for cell in cells], [column], {""}).task == task


@pytest.mark.parametrize("task", [None, "multiclass"])
def test_codes_that_differ_in_leading_zeros_are_not_merged_unasked(task):
    file = read_texts({"text": list("abc"), "label": ["01", "001", "02"]})
    with pytest.raises(UserError, match=r"both 01 and 001.*label_map=\{1:1\}"):
        Labels.find(file.labels, ["label"], {""}, task)
    assert Labels.find(relabelled(file, {1: 1}).labels, ["label"], {""}, task).names == ["1", "02"]
