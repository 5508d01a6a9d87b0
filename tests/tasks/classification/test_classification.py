from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import lightning_lm
from lightning_lm.core.data import BaseData
from lightning_lm.core.optimization import Schedule
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import class_scores
from lightning_lm.tasks.classification.thresholds import has_rare_class, tuned_thresholds


def test_scores_match_scikit_learn():
    torch.manual_seed(0)
    outputs, classes, flags = torch.rand(50, 3).double(), torch.randint(3, (50,)), torch.randint(2, (50, 3))
    scores = class_scores(Labels("multiclass", list("abc")), outputs, classes, None)
    assert scores["accuracy"] == metrics.accuracy_score(classes, outputs.argmax(1))
    assert scores["f1_macro"] == pytest.approx(metrics.f1_score(classes, outputs.argmax(1), average="macro"))
    assert scores["mcc"] == pytest.approx(metrics.matthews_corrcoef(classes, outputs.argmax(1)), abs=1e-6)
    scores = class_scores(Labels("multilabel", list("abc")), outputs.logit(), flags, [0.2, 0.5, 0.7])
    said = outputs > torch.tensor([0.2, 0.5, 0.7])
    assert scores["f1_macro"] == pytest.approx(metrics.f1_score(flags, said, average="macro"))
    assert scores["accuracy"] == metrics.accuracy_score(flags, said)
    scores = class_scores(Labels("regression", ["y"]), outputs, outputs[:, 1], None)
    assert scores["pearson"] == pytest.approx(np.corrcoef(outputs[:, 0], outputs[:, 1])[0, 1])


def test_thresholds_separate_what_can_be_separated():
    outputs = torch.tensor([[0.05, 0.7], [0.101, 0.9], [0.2, 0.799]]).double()
    targets = torch.tensor([[0, 0], [1, 1], [1, 0]])
    assert tuned_thresholds(Labels("multilabel", ["a", "b"]), outputs.logit(), targets, True) == [0.1, 0.8]


def test_one_label_scores_as_its_flags_do():
    logits, flags = torch.tensor([[1.0], [1], [-1], [-1]]), torch.tensor([[1], [0], [0], [0]])
    scores = class_scores(Labels("multilabel", ["a"]), logits, flags)
    assert scores["f1_macro"] == scores["f1_micro"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_automatic_thresholds_find_a_class_that_is_never_the_likeliest(task):
    """Ten rows in 200 have the last class, at a probability of 0.3 that twenty other rows share."""
    labels = Labels(task, list("abc" if task == "multiclass" else "ac"))
    rare, classes = np.where(np.arange(200) < 30, 0.3, 0.001), np.arange(200) % (len(labels.names) - 1)
    probabilities = np.eye(len(labels.names))[classes] * (1 - rare[:, None])
    probabilities[:, -1], classes[:10] = rare, len(labels.names) - 1
    logits, targets = torch.tensor(probabilities + 1e-9).log(), torch.tensor(classes)
    if task == "multilabel":
        logits, targets = logits.exp().logit(), torch.eye(2)[targets]
    assert has_rare_class(labels, targets.numpy()) and not has_rare_class(labels, targets[10:].numpy())
    thresholds = tuned_thresholds(labels, logits, targets, "auto")
    assert class_scores(labels, logits, targets)["f1_by_class"]["c"] == 0
    assert class_scores(labels, logits, targets, thresholds)["f1_by_class"]["c"] == 0.5


def test_unlabelled_rows_are_counted_and_labels_are_mapped(cli, classifier, tmp_path):
    (tmp_path / "t.csv").write_text(
        "text,label\nThe film is good,1\nThe film is bad,0\nwho knows,-1\nor here,\n"
    )
    result = cli(
        "evaluate",
        f"checkpoint={classifier.folder}",
        f"data.test={tmp_path / 't.csv'}",
        "data.unlabelled=[-1]",
        f"output={tmp_path / 'c.png'}",
    )
    assert [result.json[name] for name in ("accuracy", "rows", "unlabelled_rows")] == [1, 2, 2]
    assert "2 unlabelled rows" in result.err and (tmp_path / "c.png").exists()


def test_class_weights_scale_each_rows_loss():
    module = lightning_lm.MLSTMClassifier(2, class_weights=[1, 3])
    assert module.loss(torch.zeros(2, 2), torch.tensor([0, 1])).item() == pytest.approx(2 * np.log(2))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(6, 200), st.integers(1, 9), st.integers(1, 3), st.integers(1, 2))
def test_every_row_is_served_once_an_epoch(count, batch_size, world_size, turns):
    plans = []
    for rank in range(world_size):
        data = BaseData(batch_size=batch_size)
        data.trainer = SimpleNamespace(global_rank=rank, world_size=world_size, accumulate_grad_batches=turns)
        plans.append(data.shuffled_rows(count, 3, np.arange(count) % 7))
    assert len({len(plan) for plan in plans}) == 1
    assert sorted(row for plan in plans for rows, _ in plan for row in rows) == list(range(count))
    assert all(len(rows) for plan in plans for rows, _ in plan)
    assert np.mean([weight for plan in plans for _, weight in plan[:turns]]) == pytest.approx(1)


def test_schedules():
    linear = Schedule(name="linear", warmup=2).factor(6)
    cosine = Schedule(name="cosine", warmup=0.2, total_steps=10, final_ratio=0.1).factor(99)
    assert [linear(step) for step in range(8)] == [0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0]
    assert [cosine(step) for step in (0, 2, 6, 10)] == pytest.approx([0.5, 1, 0.55, 0.1])
