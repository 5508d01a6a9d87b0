"""Each verb once. `make test-oldest` and `make test-newest` run this on other releases of everything."""

import multiprocessing
import os
import sys

import pytest

import lightning_lm
from lightning_lm.cli.verbs import VERBS


def test_each_verb_works_and_warns_of_no_deprecation(
    cli, reviews, tmp_path, monkeypatch, same_process, recwarn
):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vectors.txt").write_text("2 3\ngood 1 0 0\nbad 0 1 0\n")
    commands = {
        "train": ["recipe=tfidf", f"data.train={reviews}", "output_dir=run"],
        "evaluate": ["checkpoint=run", f"data.test={reviews}"],
        "export": ["checkpoint=run", "format=onnx", "output=run.onnx"],
        "predict": ["checkpoint=run.onnx", "text=It is superb"],
        "explain": ["checkpoint=run", "text=It is superb", "output=page.html"],
        "generate": ["checkpoint=mlstm-reviews", "prompt=The film", "length=8"],
        "convert": ["input=vectors.txt", "output=vectors"],
        "compare": ["input=run"],
        "bench": ["checkpoint=run", f"input={reviews}", "repeats=1"],
        "zoo": [],
        "doctor": [],
    }
    assert commands.keys() == VERBS.keys()
    done = {verb: cli(verb, *arguments) for verb, arguments in commands.items()}
    assert done["train"].json["val_accuracy"] == done["compare"].json["val_accuracy"] == 1
    assert done["evaluate"].json["accuracy"] == 1 and done["predict"].json["prediction"] == "pos"
    assert "superb" in (tmp_path / "page.html").read_text("utf-8") and "The film" in done["generate"].out
    assert lightning_lm.load("vectors").embed(["bad"]).tolist() == [[0, 1, 0]]
    assert done["bench"].rows[0]["ours"] > 0
    assert "mlstm-reviews" in done["zoo"].out and "torch" in done["doctor"].out
    shown = [str(each.message) for each in recwarn if issubclass(each.category, FutureWarning | UserWarning)]
    assert not [message for message in shown if "deprecated" in message]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_loader_workers_fork_where_pythons_default_is_a_fork_server(reviews, monkeypatch):
    from lightning_lm.core.loader import FixedPlan

    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["forkserver", "fork", "spawn"])
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "forkserver")
    data = lightning_lm.TextClassificationData(reviews, num_workers=1)
    loader = data.training_loader(FixedPlan([0]), lambda key: os.getppid())  # which no pickle can hold
    assert list(loader) == [os.getpid()]
