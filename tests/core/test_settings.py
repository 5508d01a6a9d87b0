"""Settings are checked by name, shown to tools, and survive whatever a subclass does with its arguments."""

import inspect
import pydoc
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningCLI

import lightning_lm
from lightning_lm.errors import UserError

Base = lightning_lm.MLSTMLanguageModel
FIXED = {"cleaning": "tweet"}


class Passing(Base):
    def __init__(self, own=1, **arguments):
        super().__init__(**arguments)
        self.own = own


class Fixing(Passing):
    def __init__(self, **arguments):
        super().__init__(cleaning="tweet", **arguments)


class Spreading(Passing):
    def __init__(self, **arguments):
        super().__init__(**FIXED, **arguments)


class Recording(Base):
    def __init__(self, own=1, **arguments):
        super().__init__(**arguments)
        self.save_hyperparameters()
        self.own = self.hparams.own


class FixingItsParents(Recording):
    def __init__(self, **arguments):
        super().__init__(own=5, **arguments)


class Defaulting(Passing):
    def __init__(self, **arguments):
        arguments.setdefault("hidden_size", 2)
        super().__init__(**arguments)


class Doubling(Passing):
    def __init__(self, hidden_size=2, **arguments):
        super().__init__(hidden_size=2 * hidden_size, **arguments)


class Saving(Passing):
    def __init__(self, **arguments):
        super().__init__(**FIXED, **arguments)
        self.save_hyperparameters()


class Closed(Base):
    def __init__(self, hidden_size=2, own=1):
        super().__init__(hidden_size, 4, cleaning="tweet")
        self.own = own


exec("class Typed(Passing):\n def __init__(self, **a): super().__init__(cleaning='tweet', **a)")
STYLES = [
    Passing,
    Fixing,
    Spreading,
    FixingItsParents,
    Defaulting,
    Doubling,
    Saving,
    Closed,
    globals()["Typed"],
]


@pytest.mark.parametrize("kind", STYLES)
def test_any_style_of_subclass_comes_back_as_it_was_saved(kind, tmp_path):
    module = kind(hidden_size=6, **({} if kind is FixingItsParents else {"own": 3}))
    for generation in range(2):
        trainer = Trainer(logger=False, enable_checkpointing=False, accelerator="cpu")
        trainer.strategy.connect(module)
        trainer.save_checkpoint(checkpoint := tmp_path / f"{generation}.ckpt", weights_only=bool(generation))
        module.save_pretrained(folder := tmp_path / str(generation))
        loaded = [kind.from_pretrained(checkpoint), kind.load_from_checkpoint(checkpoint)]
        for again in [*loaded, kind.from_pretrained(folder)]:
            assert (again.settings, again.own) == (module.settings, module.own)
            torch.testing.assert_close(again.state_dict(), module.state_dict())
        module = again
    assert lightning_lm.load(folder, model_class=kind).card.arguments["cleaning"] == module.settings.cleaning


def test_what_a_subclass_fixes_wins_over_a_starting_model():
    module = Spreading.from_pretrained("mlstm-reviews")
    assert (module.settings.cleaning, module.hparams["cleaning"]) == ("tweet", "tweet")
    assert module.settings.hidden_size == lightning_lm.load("mlstm-reviews").card.arguments["hidden_size"]


class OwnOptimizer(Base):
    def __init__(self, **arguments):
        super().__init__(optimizer={"lr": 0.5}, cleaning="tweet", **arguments)


def test_an_override_that_a_subclass_would_undo_is_refused(tmp_path):
    tiny = {"model._target_": OwnOptimizer, "model.hidden_size": 4, "trainer.max_steps": 1}
    tiny |= {"trainer.limit_val_batches": 1, "trainer.limit_test_batches": 0, "output_dir": tmp_path / "run"}
    for key, value in {"model.cleaning": "nvidia", "optimizer.lr": 0.1, "model.settings.unit": 1}.items():
        with pytest.raises(UserError, match=r"sets (cleaning|optimizer) itself|by its own name"):
            lightning_lm.train(overrides={**tiny, key: value})
    assert lightning_lm.train(overrides=tiny).metrics.get("lr") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"polarity": 7}, "model.polarity cannot be 7"),
        ({"hidden_size": 8, "unit": 99}, "model.unit must be from 0 to 7"),
        ({"weight_norm": "false"}, "model.weight_norm cannot be 'false'"),
        ({"dropout": float("nan")}, "model.dropout cannot be nan"),
        ({"hiden_size": 8}, "Did you mean 'model.hidden_size'"),
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(arguments, message):
    with pytest.raises(UserError, match=message):
        Base(**arguments)


def test_help_and_lightning_cli_show_the_arguments(monkeypatch):
    pytest.importorskip("jsonargparse")
    assert inspect.signature(Base).parameters["hidden_size"].default == 256
    assert "polarity: -1 if a high value" in pydoc.render_doc(Base)
    monkeypatch.setattr(sys, "argv", ["main.py"])
    for kind, own in ((Base, []), (Passing, ["--model.own=2"])):
        module = LightningCLI(kind, args=["--model.hidden_size=8", *own], run=False).model
        assert module.hparams["hidden_size"] == module.network.rnn.hidden_size == 8


def test_a_classifier_takes_numbers_as_labels_and_its_released_positional_arguments():
    module = lightning_lm.MLSTMClassifier(6, 4, 2, labels=[1, 2])
    assert (module.hparams["labels"], module.network.rnn.num_layers) == (["1", "2"], 2)
    with pytest.raises(UserError, match=r"model\.tune_thresholds cannot be 'false'"):
        lightning_lm.MLSTMClassifier(tune_thresholds="false")
    given = lightning_lm.TfidfClassifier(thresholds=[0.3], tune_thresholds="auto")  # as LightningCLI calls it
    assert given.settings.tune_thresholds is False
    for kind in (lightning_lm.MLSTMTransfer, lightning_lm.TfidfClassifier, lightning_lm.FewShotClassifier):
        assert {"c_values", "labels"} <= inspect.signature(kind).parameters.keys()
        assert pydoc.render_doc(kind).count("c_values: Inverse") == 1


@pytest.mark.parametrize("load", [lightning_lm.load, lightning_lm.XLNetClassifier.from_pretrained])
def test_a_card_cannot_name_a_file_outside_its_folder(load, tmp_path):
    stored = Path(__file__).parents[1] / "formats/1/xlnet/model"
    card = yaml.safe_load((shutil.copytree(stored, tmp_path / "model") / "card.yaml").read_text())
    del card["files"]["spiece.model"]
    card["arguments"]["tokenizer"] = str(stored / "spiece.model")
    (tmp_path / "model/card.yaml").write_text(yaml.safe_dump(card))
    with pytest.raises(UserError, match="tokenizer must be the file"):
        load(tmp_path / "model")
