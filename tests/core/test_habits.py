"""What a Lightning user does with any module works with ours, under a stock Trainer."""

import multiprocessing
import pickle
import re
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm import Prediction, UserError
from lightning_lm.plugins import ExactResume

CLASSIFIERS = ["mlstm_classifier", "xlnet", "text_classifier"]
NEURAL = ["mlstm_lm", *CLASSIFIERS, "scene_text"]
EVERY = [*NEURAL, "lda", "word2vec", "multisense"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def over(names):
    return pytest.mark.parametrize("family", names, indirect=True)


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    defaults = {"max_epochs": 1, "accelerator": "cpu", "enable_model_summary": False}
    return Trainer(**{**quiet, **defaults, **options})


def subclass(family, **methods):
    return type("Mine", (family.module_class,), methods)


def same_weights(first, second):
    torch.testing.assert_close(first.stored().weights, second.stored().weights, atol=0, rtol=0)


@over(EVERY)
def test_an_own_validation_step_replaces_the_scores(family):
    def validation_step(self, batch, batch_idx):
        self.log("val_mine", 3.0, batch_size=1)

    data, fit = family.data(), trainer()
    fit.fit(family.module(data, subclass(family, validation_step=validation_step)), data)
    assert {name: value for name, value in fit.callback_metrics.items() if "val" in name} == {"val_mine": 3}


@over(EVERY)
def test_no_hook_needs_super(family):
    """With every hook silenced, a run that is stopped and resumed still equals the base class's."""
    hooks = [name for name in dir(Callback) if name.startswith("on_") and name in dir(family.module_class)]
    silent = subclass(
        family, **dict.fromkeys([*hooks, "setup", "configure_callbacks"], lambda *_, **__: None)
    )

    def run(kind, epochs, **resume):
        torch.manual_seed(0)
        data, fit = family.data(), trainer(max_epochs=epochs, callbacks=[ExactResume(0)])
        module = family.module(data, kind, schedule={"name": "constant"})
        fit.fit(module, data, **resume)
        fit.save_checkpoint(f"{epochs}.ckpt")
        return module

    whole, _, resumed = run(None, 2), run(silent, 1), run(silent, 2, ckpt_path="1.ckpt")
    same_weights(whole, resumed)
    assert resumed.scores["val"] == whole.scores["val"] and whole.monitor[0] in whole.scores["val"]
    same_weights(whole, silent.from_pretrained("2.ckpt"))


@over(["mlstm_classifier"])
def test_the_released_hooks_still_add_scores(family):
    class Counting(family.module_class):
        batches = 0

        def evaluation_step(self, batch):
            super().evaluation_step(batch)
            self.batches += 1

        def evaluation_results(self, stage):
            return {**super().evaluation_results(stage), "batches": float(self.batches)}

        def configure_callbacks(self):
            return EarlyStopping("val_accuracy")

    data, fit = family.data(), trainer(num_sanity_val_steps=0)
    fit.fit(module := family.module(data, Counting), data)
    assert fit.callback_metrics["val_batches"] == 4 and module.scores["val"]["rows"] == 16


@over(EVERY[1:])
def test_predict_gives_the_predictors_results_in_order(family):
    inputs = family.inputs[:7]
    if "word" in family.name or "sense" in family.name:
        inputs = (
            ["[film] plot", "a [good]", "[absent]"] if "sense" in family.name else ["film", "good", "absent"]
        )
    data = family.data(predict=dict(zip(family.table, [inputs], strict=False)), eval_batch_size=3)
    trainer().fit(module := family.module(data), data)
    expected = module.predictor().predict(inputs)
    sources = [{"datamodule": data}, {"dataloaders": DataLoader(inputs, batch_size=2, collate_fn=list)}]
    if family.name in NEURAL:
        sources.append({"dataloaders": DataLoader(inputs, batch_size=2, collate_fn=module.collator())})
    for source in sources:
        results = [result for batch in trainer().predict(module, **source) for result in batch]
        assert all(isinstance(result, Prediction) for result in results)
        assert [r.prediction for r in results] == [r.prediction for r in expected]
        assert [r.confidence for r in results] == pytest.approx([r.confidence for r in expected], abs=1e-6)


@over(EVERY)
def test_hyperparameters_reach_a_logger(family):
    data, logger = family.data(), CSVLogger("logs")
    module = family.module(data)
    trainer(logger=logger, max_steps=1).fit(module, data)
    logged = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert logged.keys() == module.hparams.keys() and len(str(logged)) < 2000
    assert all(logged[name] == value for name, value in module.hparams.items() if type(value) is int)


@over(NEURAL)
def test_two_validation_loaders_are_scored_apart(family):
    module, name = family.module(), f"val_{family.module().monitor[0]}"
    loaders = [
        DataLoader(part, 2, collate_fn=module.collator()) for part in (family.examples[:3], family.examples)
    ]
    apart = [trainer().validate(module, loader, verbose=False)[0] for loader in loaders]
    together = trainer().validate(module, loaders, verbose=False)
    for number, alone in enumerate(apart):
        assert name in alone
        assert {key: together[number][f"{key}/dataloader_idx_{number}"] for key in alone} == alone


class Watch(Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_start(self, trainer, module, batch, index):
        tensors = batch.get("inputs", batch).values()
        self.batches.append([value.tolist() for value in tensors if torch.is_tensor(value)])


@over(NEURAL)
def test_overfitting_sees_one_batch(family):
    data, watch = family.data(), Watch()
    trainer(overfit_batches=1, max_epochs=3, callbacks=[watch]).fit(family.module(data), data)
    assert watch.batches == [watch.batches[0]] * 3


@over(["mlstm_lm", "xlnet", "scene_text"])
def test_the_tuners_rate_is_the_one_that_trains(family):
    data, fit = family.data(), trainer(max_epochs=None, max_steps=2)
    module = family.module(data)
    found = Tuner(fit).lr_find(module, datamodule=data, num_training=15, early_stop_threshold=None)
    fit.fit(module, data)
    assert max(group["lr"] for group in fit.optimizers[0].param_groups) == found.suggestion()


@over(EVERY)
def test_a_batch_can_be_looked_at_with_or_without_a_module(family):
    data = family.data()
    for _ in range(2):
        data.setup("fit")
        loaders = data.train_dataloader(), data.val_dataloader()
        assert all(
            isinstance(loader, DataLoader) and len(list(loader)) == len(loader) > 0 for loader in loaders
        )
        module = family.module(data)
    if family.name in NEURAL:
        assert module.training_step(next(iter(data.train_dataloader())), 0).isfinite()


@over(NEURAL)
def test_an_own_data_module_scores_as_ours_does(family):
    class Own(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(family.examples[1:], 5, shuffle=True, collate_fn=module.collator())

        def val_dataloader(self):
            return DataLoader(family.examples, 3, collate_fn=module.collator())

    module = family.module(**({"class_weights": "balanced"} if family.name in CLASSIFIERS else {}))
    before = module.stored().weights
    before = {name: value.clone() for name, value in before.items()}
    trainer().fit(module, Own())
    own, name = module.scores["val"], module.monitor[0]
    assert any(not torch.equal(before[key], value) for key, value in module.stored().weights.items())
    trainer().validate(module, family.data(), verbose=False)
    assert own[name] == pytest.approx(module.scores["val"][name], rel=1e-5)
    if family.name in CLASSIFIERS:  # seven negative rows and eight positive ones
        assert module._class_weights.tolist() == pytest.approx([15 / 14, 15 / 16])
    with pytest.raises(UserError, match="collate_fn"):
        trainer().fit(module, DataLoader(family.examples, 2, collate_fn=list))


@over(NEURAL)
def test_a_predictor_in_a_callback_leaves_the_training_alone(family):
    class Peek(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            modes, model = [part.training for part in module.modules()], module.predictor()
            first, second = (
                model.embed(family.inputs).tolist()
                if family.name == "mlstm_lm"
                else model.predict(family.inputs)
                for _ in range(2)
            )
            assert first == second and module.training
            assert modes == [part.training for part in module.modules()]

    def run(*callbacks):
        torch.manual_seed(0)
        trainer(callbacks=list(callbacks), max_steps=3).fit(module := family.module(), family.data())
        return module

    same_weights(run(), run(Peek()))


@over(NEURAL)
def test_a_compiled_network_is_saved_as_a_plain_one(family):
    module = family.module()
    plain, module.network = module.network, torch.compile(module.network, backend="eager")
    module.save_pretrained("compiled")
    loaded = lightning_lm.load("compiled")
    verb = "embed" if family.name == "mlstm_lm" else "predict"
    module.restore(module.stored())
    torch.testing.assert_close(
        family.module_class.from_pretrained("compiled").network.state_dict(), plain.state_dict()
    )
    assert (
        len(getattr(loaded, verb)(family.inputs))
        == len(getattr(module.predictor(), verb)(family.inputs))
        == 16
    )


@over(EVERY)
def test_what_a_spawned_worker_gets_can_be_pickled(family, monkeypatch):
    data = family.data(num_workers=2)
    data.trainer, _ = trainer(callbacks=[type("Local", (Callback,), {})()]), family.module(data)
    monkeypatch.setattr("lightning_lm.core.data.get_spawning_popen", lambda: True)
    data.setup("fit")
    for loader in (data.train_dataloader(), data.val_dataloader()):
        if loader.num_workers:
            dataset, collate = pickle.loads(pickle.dumps((loader.dataset, loader.collate_fn)))
            ours, theirs = (
                re.sub(r" at 0x\w+", "", str(b)) for b in (collate(dataset[0]), loader.dataset[0])
            )
            assert ours == theirs


@over(["mlstm_lm"])
@pytest.mark.slow
def test_spawned_workers_give_the_same_run(family):
    def run(**options):
        torch.manual_seed(0)
        trainer(callbacks=[type("Local", (Callback,), {})()]).fit(
            module := family.module(), family.data(val=None, **options)
        )
        return module

    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        same_weights(run(), run(num_workers=1))
    finally:
        multiprocessing.set_start_method(before, force=True)


@over(NEURAL)
def test_a_frozen_backbone_stays_and_the_head_learns(family):
    module = family.module(freeze_backbone=True, optimizer={"lr": 0.1})
    before = {name: value.clone() for name, value in module.stored().weights.items()}
    trainer().fit(module, family.data())
    changed = [
        name for name, value in module.stored().weights.items() if not torch.equal(value, before[name])
    ]
    assert changed and not [n for n in changed if any(s in n for s in ("embed", "rnn", "layer", "extractor"))]
    assert "freeze_backbone" not in module.card().arguments


@over(["mlstm_classifier"])
def test_a_subclass_may_save_its_hyperparameters_again(family):
    class Again(family.module_class):
        def __init__(self, extra=None, labels=None, **arguments):
            super().__init__(labels=labels, **arguments)
            self.save_hyperparameters()

    assert Again(hidden_size=4, extra=2).card().arguments == {
        **Again(hidden_size=4).card().arguments,
        "extra": 2,
    }
    assert Again(hidden_size=4).card().arguments["labels"] == ["negative", "positive"]
    assert list(Again(hidden_size=4, extra=torch.nn.ReLU()).card().objects) == ["extra"]
