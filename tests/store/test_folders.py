import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lightning_lm
from lightning_lm import MLSTMClassifier, MLSTMLanguageModel, UserError
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.loader import open_model
from lightning_lm.store.zoo import zoo_card, zoo_names


class Tempered(MLSTMClassifier):
    def __init__(self, temperature=1.0, **arguments):
        super().__init__(**arguments)
        self.temperature, self.shift = temperature, torch.nn.Parameter(torch.randn(2))

    def forward(self, inputs):
        return super().forward(inputs) / self.temperature + self.shift


def edit_card(path, **changes):
    card = yaml.safe_load((path / "card.yaml").read_text())
    (path / "card.yaml").write_text(yaml.safe_dump({**card, **changes}))


@pytest.fixture
def saved(tmp_path):
    MLSTMLanguageModel(4).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_odd_labels_and_half_weights_survive(tmp_path):
    labels = ["no", "007", "${x}", "a\x85b", "null"]
    module = MLSTMClassifier(4, labels=labels)
    module.save_pretrained(tmp_path, dtype=torch.float16)
    assert sorted(os.listdir(tmp_path)) == ["README.md", "card.yaml", "model.safetensors"]
    assert list(lightning_lm.load(tmp_path, dtype="float64").predict("x")[0].probabilities) == labels
    torch.testing.assert_close(
        MLSTMClassifier.from_pretrained(tmp_path).state_dict(), module.state_dict(), atol=2e-3, rtol=0
    )


def test_a_subclass_loads_only_as_itself(classifier, tmp_path):
    mine = Tempered.from_pretrained(classifier, temperature=3.0, calibration_temperature=1.0)
    mine.save_pretrained(tmp_path)
    for load in (lightning_lm.load, MLSTMClassifier.from_pretrained):
        with pytest.raises(UserError, match=r"model_class=.*Tempered\.from_pretrained"):
            load(tmp_path)
    (got,) = lightning_lm.load(tmp_path, model_class=Tempered).predict("good")
    assert got.probabilities["pos"] == pytest.approx(mine(mine.encode(["good"])).softmax(1)[0, 1].item())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"family": "os.system"}, "register_family"),
        ({"files": {"../model.safetensors": {}}}, "plain file name"),
        ({"files": {"model.safetensors": {"sha256": "0"}}}, "checksum"),
        ({"arguments": {"hidden_size": 5}}, "does not fit"),
    ],
)
def test_a_bad_card_is_refused(saved, changes, message):
    edit_card(saved, **changes)
    with pytest.raises(UserError, match=message):
        lightning_lm.load(saved)


def test_a_registered_family_loads(saved, monkeypatch):
    monkeypatch.setattr("lightning_lm.store.families.FAMILIES", dict(FAMILIES))
    row = FAMILIES["mlstm_lm"]
    lightning_lm.register_family("mine", module=row.module, predictor=row.predictor, data=row.data)
    edit_card(saved, family="mine")
    assert lightning_lm.load(saved).embed("a").shape == (1, 4)


def test_a_failed_save_loses_nothing(saved, monkeypatch):
    (saved / "notes.txt").write_text("mine")
    MLSTMLanguageModel(5).save_pretrained(saved)
    monkeypatch.setattr(os, "rename", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        MLSTMLanguageModel(6).save_pretrained(saved)
    assert open_model(saved).card.arguments["hidden_size"] == 5
    assert (saved / "notes.txt").read_text() == "mine" and os.listdir(saved.parent) == ["model"]
    with pytest.raises(UserError, match="not a model folder"):
        MLSTMLanguageModel(6).save_pretrained(saved.parent)


def test_a_mistyped_name_starts_no_download(monkeypatch):
    monkeypatch.setattr("lightning_lm.store.loader.fetch_from_hub", None)
    with pytest.raises(UserError, match="does not exist"):
        lightning_lm.load("runs/absent")
    with pytest.raises(UserError, match="Did you mean 'openai-sentiment-neuron'"):
        lightning_lm.load("openai-sentiment")


def test_the_zoo_lists_every_card(cli):
    table = cli("zoo").out
    assert "openai-sentiment-neuron" in zoo_names()
    for name in zoo_names():
        card = zoo_card(name)
        assert name in table and card.family in FAMILIES and card.license and card.task
        assert yaml.safe_load(cli("zoo", name).out)["family"] == card.family


def test_predicting_imports_no_lightning(classifier):
    script = (
        "import sys; from lightning_lm.cli.main import main; assert main(sys.argv[1:]) == 0\n"
        "assert not {'lightning', 'torchmetrics', 'numba', 'datasets', 'matplotlib'} & set(sys.modules)"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "predict",
        f"checkpoint={classifier.folder}",
        "text=The film is good",
    ]
    assert b'"prediction": "pos"' in subprocess.check_output(command)


def test_arguments_at_loading_never_leave_a_random_head(classifier, language_model):
    before, renamed = (
        lightning_lm.load(classifier, **extra).predict("good")[0] for extra in ({}, {"labels": ["a", "b"]})
    )
    assert list(renamed.probabilities.values()) == list(before.probabilities.values())
    with pytest.raises(UserError, match="Train it first"):
        lightning_lm.load(language_model, model_class=MLSTMClassifier)
    with pytest.raises(UserError, match=r"model\.thresholds"):
        lightning_lm.load(classifier, threshold=[0.4])


class Pooled(MLSTMClassifier):
    def __init__(self, state="h", **arguments):
        super().__init__(pooling="mean", state="c", **arguments)


def test_the_card_holds_what_was_really_built(tmp_path):
    Pooled(hidden_size=np.int64(4), num_layers=np.int64(2), labels=np.array(["a", "b", "c"])).save_pretrained(
        tmp_path
    )
    loaded = Pooled.from_pretrained(tmp_path)
    assert (loaded.network.rnn.num_layers, loaded.labels.names) == (2, ["a", "b", "c"])
    assert loaded.network.feature_options == {"state": "c", "pooling": ["mean"], "all_layers": False}


def test_no_verb_overwrites_the_model_that_it_reads(cli, classifier):
    for arguments in (
        [
            "export",
            f"checkpoint={classifier.folder}",
            "format=onnx",
            f"output={classifier.model}/model.safetensors",
        ],
        ["convert", f"input={classifier.model}", f"output={classifier.model}"],
        ["train", f"init_from={classifier.model}", f"output_dir={classifier.folder}"],
    ):
        assert "overwritten" in cli(*arguments, "overwrite=true", expect=2).err


def test_the_zoo_is_listed_by_a_pattern():
    folders = sorted(card.parent.name for card in Path(__file__).parents[2].glob("zoo/*/card.yaml"))
    assert lightning_lm.list_models() == folders
    recognizers = [name for name in folders if name.startswith("scene-")]
    assert recognizers and lightning_lm.list_models("scene-*") == recognizers
