"""A run's settings: checked when they are typed, and taken as they are from a run folder."""

import os
import shutil
from pathlib import Path

import pytest
import yaml

from lightning_lm import MLSTMClassifier, TextClassificationData
from lightning_lm.cli.composition import compose
from lightning_lm.cli.main import group_options
from lightning_lm.cli.resolve import locate, resolve
from lightning_lm.run.components import choose_workers
from lightning_lm.run.settings import TrainingKeys

pytestmark = pytest.mark.usefixtures("blank_figures")
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resolved(*overrides):
    request = compose("train", overrides)
    return resolve(request, locate(request))


@pytest.mark.parametrize(
    "override",
    [
        "seed=-1",
        "overwrite=no",
        "max_restarts=1.5",
        "monitor_mode=highest",
        "hardware.devices=0",
        "hardware.precision=fp8",
        "hardware.tf32=yes",
        "checkpointing.keep=0",
        "checkpointing.save_optimizer=no",
        "early_stopping.patience=soon",
        "lr_scaling.rule=square",
        "+hardware.thread=2",
        "+checkpointing.every=2",
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(cli, override):
    assert override.partition("=")[0].lstrip("+") in cli("train", override, expect=2).err
    assert not os.listdir()


def test_evaluate_checks_the_same_keys(cli):
    said = cli("evaluate", "checkpoint=absent", "data.test=absent.csv", "hardware.threads=0", expect=2).err
    assert "hardware.threads cannot be 0" in said


def test_every_recipe_and_hardware_file_has_valid_keys():
    for group in ("recipe", "hardware"):
        for name in group_options(group):
            config = compose("train", [f"{group}={name}"]).config
            TrainingKeys.check(config)
            assert TrainingKeys.unchecked(config).config() == config


def test_settings_are_frozen_and_keep_the_keys_of_a_released_config(tmp_path):
    stored = yaml.safe_load((FORMATS / "1-linear/tfidf/config.yaml").read_text())
    settings = resolved("recipe=tfidf", "hardware=cpu", f"output_dir={tmp_path}")
    assert settings.config().keys() == stored.keys() - {"format_version"} | {
        "data_versions",
        "seeded_setup",
        "compile",
        "ema",
    }
    assert settings.derived.config().keys() == stored["derived"].keys()
    with pytest.raises(ValueError, match="frozen"):
        settings.hardware.workers = 1


def test_a_stored_config_meets_no_stricter_checks_and_lacks_nothing(tmp_path):
    run = shutil.copytree(FORMATS / "1/mlstm_lm", tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["checkpointing"]["save_optimizer"], config["early_stopping"]["patience"] = "yes", 2.5
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    settings = resolved(f"resume={run}", f"data.train={FORMATS / '1/texts.csv'}")
    assert (settings.checkpointing.save_optimizer, settings.early_stopping.patience) == ("yes", 2.5)
    assert (settings.max_restarts, settings.hardware.workers, settings.monitor) == (0, 0, None)


class OwnLoss(MLSTMClassifier):
    def loss(self, logits, targets):
        return 2 * super().loss(logits, targets)


class OwnEncoding(OwnLoss):
    def encode(self, texts):
        return super().encode(texts)


class OwnDefaults(TextClassificationData):
    def __init__(self):
        super().__init__(batch_size=3)


class OwnLoader(OwnDefaults):
    def train_dataloader(self):
        return super().train_dataloader()


def test_a_subclass_keeps_the_workers_unless_its_code_makes_the_batches(monkeypatch):
    monkeypatch.setattr("lightning_lm.run.components.loader_workers", lambda hardware: hardware.workers)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    settings = TrainingKeys.unchecked(compose("train", ["hardware.workers=3"]).config)

    def workers(module_class, data):
        choose_workers(settings, data, module_class(labels=["a", "b"], hidden_size=2))
        return data.num_workers

    assert workers(OwnLoss, TextClassificationData()) == workers(OwnLoss, OwnDefaults()) == 3
    assert workers(OwnEncoding, TextClassificationData()) == workers(OwnLoss, OwnLoader()) == 0
