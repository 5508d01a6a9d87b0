"""Any LightningModule can offer what a run asks for."""

import torch
from lightning.pytorch import LightningModule

import lightning_lm
from lightning_lm.run.trainable import Trainable


class Offering(LightningModule):
    throughput_unit = "tokens"
    monitor = "val/loss"  # this and `sample` are common names, which mean nothing to a run

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def sample(self, count):
        return torch.rand(count)

    def sample_for_log(self):
        return "Once upon a time"

    def epochs_for(self, data, fine_tuning):
        return 3

    def complete_results(self, data, results):
        return {"answer": 42}

    def memory_remedies(self, training):
        return ["shorten the context"]

    def training_step(self, batch, index):
        return (self.weight * batch).sum()

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(4), batch_size=2)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_a_plain_module_offers_the_hooks_of_a_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    keys = {
        "model._target_": Offering,
        "trainer.max_epochs": "auto",
        "hardware": "cpu",
        "output_dir": tmp_path,
    }
    run = lightning_lm.train("custom", keys)
    assert run.config["trainer"]["max_epochs"] == 3 and run.metrics["steps"] == 6
    assert run.metrics["answer"] == 42 and run.metrics["tokens_per_second"] > 0
    assert "Once upon a time" in caplog.text


class Free(Offering):
    def __init__(self, **options):
        super().__init__()
        self.save_hyperparameters()


def test_a_plain_module_takes_any_key_through_its_kwargs(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    keys = {"model._target_": Free, "model.labels": 10, "trainer.max_steps": 1, "output_dir": tmp_path}
    assert lightning_lm.load(lightning_lm.train("custom", keys), model_class=Free).hparams == {"labels": 10}


def test_a_module_that_holds_another_gives_its_memory_remedies():
    outer = LightningModule()
    outer.student = Offering()
    assert Trainable(outer).memory_remedies(training=True) == ["shorten the context"]
