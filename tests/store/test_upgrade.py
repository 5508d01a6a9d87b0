"""A card of an earlier release means what it meant then, wherever it is read from."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

import lightning_lm
from lightning_lm.models.linear.packing import pack_card, unpack_card
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import CARD_KEY
from lightning_lm.store.upgrade import upgrade_run_config

RUN = Path(__file__).parents[1] / "formats" / "1" / "mlstm_classifier"
UNCHECKED = {"tune_thresholds": "false", "polarity": -7, "unit": 99, "neutral": 0}
MEANT = {"tune_thresholds": True, "polarity": -1, "unit": None, "neutral": False, "state": "c"}


def aged(arguments):
    return {name: value for name, value in (arguments | UNCHECKED).items() if name != "state"}


def meant(card):
    return {name: card.arguments[name] for name in MEANT}


def test_a_folder_a_checkpoint_and_a_packed_encoder(tmp_path):
    folder = shutil.copytree(RUN / "model", tmp_path / "model")
    card = yaml.safe_load((folder / "card.yaml").read_text())
    (folder / "card.yaml").write_text(yaml.safe_dump(card | {"arguments": aged(card["arguments"])}))
    checkpoint = torch.load(saved := RUN / "checkpoints" / "step-00000002.ckpt")
    checkpoint[CARD_KEY]["arguments"] = aged(checkpoint[CARD_KEY]["arguments"])
    torch.save(checkpoint, tmp_path / "old.ckpt")
    for old, source in ((folder, RUN), (tmp_path / "old.ckpt", saved)):
        as_cells = lightning_lm.load(source, state="c").embed(["good"])
        assert meant(lightning_lm.from_pretrained(old).card()) == MEANT
        assert lightning_lm.load(old).embed(["good"]) == pytest.approx(as_cells)
    stored = open_model(RUN).card
    assert meant(unpack_card(pack_card(replace(stored, arguments=aged(stored.arguments))))) == MEANT


@pytest.mark.parametrize("processes", [1, 2])
def test_a_released_run_keeps_its_random_split(processes):
    assert upgrade_run_config({"derived": {"processes": processes}})["seeded_setup"] == (processes == 2)


def test_an_export(tmp_path):
    onnx = pytest.importorskip("onnx")
    lightning_lm.load(RUN).export("onnx", path := tmp_path / "old.onnx")
    model = onnx.load(path)
    (entry,) = (each for each in model.metadata_props if each.key == "lightning_lm.card")
    card = yaml.safe_load(entry.value)
    entry.value = yaml.safe_dump(card | {"arguments": aged(card["arguments"])})
    onnx.save(model, path)
    assert meant(lightning_lm.load(path).card) == MEANT


def test_a_card_that_only_points_to_weights_adds_no_old_default(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_lm.store.loader.fetch_from_hub", lambda name: str(RUN / "model"))
    card = {"format_version": 1, "family": "mlstm_classifier", "hub": "some/one", "arguments": {"unit": 1}}
    (tmp_path / "card.yaml").write_text(yaml.safe_dump(card))
    assert open_model(tmp_path).card.arguments == open_model(RUN).card.arguments | {"unit": 1}


@pytest.mark.parametrize(("family", "switch"), [("lda", "learn_alpha"), ("word2vec", "keep_outputs")])
def test_a_word_models_switches_were_read_by_their_truth(family, switch, tmp_path):
    folder = shutil.copytree(RUN.with_name(family) / "model", tmp_path / "model")
    card = yaml.safe_load((folder / "card.yaml").read_text())
    card["arguments"] |= {switch: "no", "lowercase": 0}
    (folder / "card.yaml").write_text(yaml.safe_dump(card))
    module = lightning_lm.from_pretrained(folder)
    assert module.hparams[switch] is True and module.tokenizer("Aa") == ["Aa"]
