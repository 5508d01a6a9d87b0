"""`compile=true` and `ema.decay=`."""

import shutil
from functools import partial

import pytest
import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm import UserError
from lightning_lm.store.loader import open_model


class Masked(LightningModule):
    """It never calls its own `forward`, and has buffers that a plain average would spoil."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        self.register_buffer("places", torch.arange(1000))
        self.register_buffer("mask", torch.tensor([0.3, -torch.inf]))

    def training_step(self, batch):
        loss = self.layers(batch).float().square().mean()
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.layers(batch).float().square().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)

    def train_dataloader(self):
        return DataLoader(torch.linspace(-1, 1, 64).view(16, 4), 4, shuffle=True)

    val_dataloader = train_dataloader


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """torch's tracer, without its slow compiler."""
    found = []
    backend = lambda graph, inputs: found.append(graph) or graph.forward  # noqa: E731
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    return found


def train(folder, **keys):
    usual = {"model._target_": Masked, "hardware": "cpu", "trainer.max_steps": 4, "ema.decay": 0.9}
    usual["checkpointing"] = {"every_steps": 1, "keep": None}
    return lightning_lm.train("custom", {**usual, "output_dir": folder, **keys})


def test_the_average_is_what_is_validated_and_saved(tmp_path):
    raw = train(tmp_path / "raw", **{"ema.decay": None})
    steps = [torch.load(path)["state_dict"] for path in raw.checkpoints()]
    average = dict(steps[0])
    for step in steps[1:]:
        average |= {k: 0.9 * average[k] + 0.1 * step[k] for k in step if k.startswith("layers.")}
    run = train(tmp_path / "averaged")
    torch.testing.assert_close(open_model(run).weights, average)
    module = lightning_lm.load(run, model_class=Masked)
    loss = module.layers(module.val_dataloader().dataset).square().mean().item()
    assert run.metrics["val_loss"] == pytest.approx(loss, rel=1e-5) != raw.metrics["val_loss"]


@pytest.mark.parametrize("precision", ["fp32", "fp16_master", "bf16_true"])
def test_both_resume_exactly_and_store_plain_keys(tmp_path, graphs, precision):
    keys = {"compile": precision == "fp32", "hardware.precision": precision}
    whole = train(tmp_path / "whole", **keys)
    assert any("linear" in str(graph.graph) for graph in graphs) == keys["compile"]
    later = shutil.ignore_patterns("metrics.json", "model", "*[34].ckpt")
    part = shutil.copytree(whole.folder, tmp_path / "part", ignore=later)
    part = lightning_lm.train(overrides={"resume": part, "trust_code": True})
    ends = [torch.load(run.checkpoint_path(4)) for run in (whole, part)]
    for key in ("state_dict", "current_model_state"):
        assert ends[0][key].keys() == Masked().state_dict().keys()
        torch.testing.assert_close(ends[0][key], ends[1][key], atol=0, rtol=0)
    # It was validated in the weights' dtype, and is saved so.
    dtype = {"fp32": torch.float32, "fp16_master": torch.float16, "bf16_true": torch.bfloat16}[precision]
    average = ends[0]["state_dict"]["layers.0.weight"]
    assert average.dtype == torch.float32
    assert torch.equal(open_model(part).weights["layers.0.weight"], average.to(dtype).float())


@pytest.mark.parametrize(("recipe", "key"), [("tfidf", "compile=true"), ("word2vec", "ema.decay=0.9")])
def test_a_recipe_without_gradients_refuses(reviews, tmp_path, recipe, key):
    with pytest.raises(UserError, match=f"{key.partition('=')[0]} would do nothing"):
        lightning_lm.train(recipe, [key, f"data.train={reviews}", f"output_dir={tmp_path}"])


def test_a_wrong_decay_and_a_second_average_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"ema\.decay"):
        train(tmp_path, **{"ema.decay": 1})
    with pytest.raises(UserError, match="averages the weights already"):
        train(tmp_path, **{"callbacks.mean._target_": "lightning.pytorch.callbacks.WeightAveraging"})
