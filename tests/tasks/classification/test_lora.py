"""`model.lora.rank`: what is stored, how it finds its base, and that it answers as peft's own layers do."""

import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.store.folder import read_folder
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import Run

peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "film", "is", "very", "good", "bad"]
TEXTS = ["The film is very good", "bad", "Well, it is dull"]
LORA = {"rank": 2}
STEPS = {"trainer.max_steps": 3, "min_steps": None, "optimizer.lr": 0.02, "hardware": "cpu"}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    monkeypatch.setattr("lightning_lm.run.run_writer.save_figure", lambda *_: None)


def bert(folder, seed=0):
    """It has no pooler, so an adapter must store the one that it was given."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.3, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


def adapted(base, kind=None, **arguments):
    """A module whose adapter and head are far from where they began."""
    module = (kind or lightning_lm).from_pretrained(base, **arguments or {"arguments": {"lora": LORA}})
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.15)
    return module.eval()


def logits(module):
    return module(module.encode(TEXTS)).detach().double() / module.settings.calibration_temperature


def assert_answers_as(model, module):
    torch.testing.assert_close(model.logits(TEXTS), logits(module), atol=2e-5, rtol=1e-4)


def train(base, reviews, folder, **settings):
    where = {"init_from": base, "data.train": reviews, "output_dir": folder}
    return lightning_lm.train("text_classifier", STEPS | where | settings)


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_the_merged_model_and_an_export_answer_as_pefts_layers(family, tmp_path):
    base = bert(tmp_path / "base") if family == "bert" else "xlnet-small-imdb"
    module = adapted(base)
    assert any(isinstance(part, peft.tuners.lora.LoraLayer) for part in module.modules())
    module.save_pretrained(tmp_path / "adapter")
    stored = read_folder(tmp_path / "adapter").weights
    trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    assert trained == {name for name in stored if ".pooler.dense.base_layer." not in name}
    assert not any("embedding" in name for name in stored) and not list(tmp_path.glob("adapter/*.model"))
    assert all(str(tmp_path).encode() not in file.read_bytes() for file in (tmp_path / "adapter").iterdir())

    model = lightning_lm.load(tmp_path / "adapter")
    module.predictor().export("huggingface", tmp_path / "export")
    for each in (model, module.predictor(), lightning_lm.load(tmp_path / "export")):
        assert_answers_as(each, module)


def test_a_run_is_small_and_resumes_exactly(reviews, tmp_path):
    settings = {"model.lora.rank": 2, "model.activation_checkpointing": True, "model.layer_decay": 0.5}
    settings |= {"checkpointing.every_steps": 1, "checkpointing.keep": None, "trainer.val_check_interval": 1}
    run = train(base := bert(tmp_path / "base"), reviews, tmp_path / "run", **settings)
    last = torch.load(run.checkpoints()[-1], weights_only=True)
    assert last["state_dict"].keys() == read_folder(run.model).weights.keys()
    assert not any("embedding" in name for name in last["state_dict"])
    assert all(value.any() for name, value in last["state_dict"].items() if "lora_B" in name)

    module = lightning_lm.TextClassifier.load_from_checkpoint(run.checkpoints()[-1]).eval()
    assert len(last["optimizer_states"][0]["state"]) == sum(p.requires_grad for p in module.parameters())
    assert_answers_as(lightning_lm.load(run.checkpoints()[-1]), module)
    name = "bert.embeddings.word_embeddings.weight"
    original = safetensors.torch.load_file(base / "model.safetensors")[name]
    assert torch.equal(module.state_dict()[f"network.model.{name}"], original)

    cut = Run(shutil.copytree(run.folder, tmp_path / "cut"))
    for path in (*cut.checkpoints()[1:], cut.path("metrics.json")):
        Path(path).unlink()
    lightning_lm.train(overrides={"resume": cut})
    again = torch.load(cut.checkpoints()[-1], weights_only=True)
    torch.testing.assert_close(again["state_dict"], last["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("key", "value"),
    [*(("hardware.precision", mode) for mode in ("bf16", "bf16_true", "fp16_master")), ("ema.decay", 0.5)],
)
def test_each_precision_and_an_average_store_an_adapter_and_resume(key, value, reviews, tmp_path):
    settings = {"model.lora.rank": 2, key: value}
    run = train(bert(tmp_path / "base"), reviews, tmp_path / "run", **settings)
    assert lightning_lm.train(overrides={"resume": run, "trainer.max_steps": 4}).metrics["steps"] == 4
    stored = read_folder(run.model).weights
    assert not any("embedding" in name for name in stored)
    assert all(value.dtype == torch.float32 for value in stored.values())
    checkpoint = torch.load(run.checkpoints()[-1])
    assert not any("embedding" in name for name in checkpoint.get("current_model_state", {}))


@pytest.mark.slow
@pytest.mark.parametrize("hardware", ["cpu_ddp", "cpu_sharded"])
def test_two_processes_store_an_adapter_and_resume(hardware, reviews, tmp_path):
    settings = {"model.lora.rank": 2, "hardware": hardware}
    run = train(bert(tmp_path / "base"), reviews, tmp_path / "run", **settings)
    assert lightning_lm.train(overrides={"resume": run, "trainer.max_steps": 4}).metrics["steps"] == 4
    assert not any("embedding" in name for name in read_folder(run.model).weights)
    assert lightning_lm.load(run.checkpoints()[-1]).predict(TEXTS)


@pytest.mark.parametrize("lora", [None, {"rank": 3}])
def test_training_goes_on_from_an_adapters_answers(lora, tmp_path):
    first = adapted(bert(tmp_path / "base"))
    first.save_pretrained(tmp_path / "first")
    start = lightning_lm.TextClassifier.from_pretrained(tmp_path / "first", lora=lora).eval()
    torch.testing.assert_close(logits(start), logits(first), atol=2e-5, rtol=1e-4)
    second = adapted(tmp_path / "first", lightning_lm.TextClassifier, lora=lora)
    second.save_pretrained(tmp_path / "second")
    if lora:
        with pytest.raises(UserError, match="holds the base"):
            second.save_pretrained(tmp_path / "first")
    else:
        for needless in ("base", "first"):
            shutil.rmtree(tmp_path / needless)
    assert_answers_as(lightning_lm.load(tmp_path / "second"), second)


def test_a_base_that_is_moved_changed_or_missing(reviews, tmp_path, monkeypatch):
    run = train(
        base := bert(tmp_path / "models/base"), reviews, tmp_path / "runs/run", **{"model.lora.rank": 2}
    )
    wanted, copy = lightning_lm.load(run).predict(TEXTS), shutil.copytree(run.model, tmp_path / "a/b/copy")
    assert lightning_lm.load(copy).predict(TEXTS) == wanted
    monkeypatch.setenv("LIGHTNING_LM_CACHE", str(tmp_path / "another machine"))
    assert lightning_lm.load(run.model).predict(TEXTS) == wanted
    with pytest.raises(UserError, match="copy is an adapter on base, which was not found"):
        lightning_lm.load(copy)
    shutil.copytree(base, copy.with_name("base"))
    assert lightning_lm.load(copy).predict(TEXTS) == wanted
    bert(base, seed=1)
    with pytest.raises(UserError, match="models/base have changed"):
        lightning_lm.train(overrides={"resume": run, "trainer.max_steps": 4})


def test_an_adapter_on_a_hub_model_in_the_zoo(reviews, cli, tmp_path, monkeypatch):
    snapshot, asked = bert(tmp_path / "1a2b"), []
    monkeypatch.setattr(
        "lightning_lm.store.loader.fetch_from_hub", lambda n: asked.append(n) or str(snapshot)
    )
    monkeypatch.setattr("lightning_lm.store.zoo.bundled", lambda name: tmp_path / name)
    module = adapted("hf:owner/name", lightning_lm.TextClassifier, lora=LORA, labels=["neg", "pos"])
    module.save_pretrained(folder := tmp_path / "zoo/tiny", dtype=torch.float16)
    assert sorted(file.name for file in folder.iterdir()) == ["README.md", "card.yaml", "model.safetensors"]
    assert "MB, download" in cli("zoo").out and "hf:owner/name@1a2b" in cli("zoo", "tiny").out
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        assert "pip install" in cli("predict", "checkpoint=tiny", "text=good", expect=2).err
    assert asked == ["owner/name"]
    monkeypatch.setitem(sys.modules, "peft", None)
    torch.testing.assert_close(lightning_lm.load("tiny").logits(TEXTS), logits(module), atol=2e-3, rtol=0)
    assert asked[1:] == ["owner/name@1a2b"]
    assert cli("evaluate", "checkpoint=tiny", f"data.test={reviews}").json["rows"] == 121
    cli("convert", "input=tiny", f"output={tmp_path / 'whole'}")
    shutil.rmtree(snapshot)
    assert open_model(tmp_path / "whole").card.files.keys() > {"tokenizer.json", "encoder.json"}


class Scaled(lightning_lm.TextClassifier):
    def __init__(self, **arguments):
        super().__init__(lora=LORA, **arguments)
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.network.model.bert.embeddings.LayerNorm.requires_grad_(True)

    def forward(self, inputs):
        return self.scale * super().forward(inputs)


class Forgetful(Scaled):
    def on_load_checkpoint(self, checkpoint):
        pass


@pytest.mark.parametrize("kind", [Scaled, Forgetful])
def test_what_a_subclass_adds_or_unfreezes_is_stored(kind, tmp_path):
    module = adapted(bert(tmp_path / "base"), kind, max_length=16)
    trainer = Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(module)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    module.freeze()
    module.save_pretrained(tmp_path / "adapter")
    again = kind.load_from_checkpoint(tmp_path / "last.ckpt").eval()
    torch.testing.assert_close(logits(again), logits(module))
    again.save_pretrained(tmp_path / "again")
    for name in ("adapter", "last.ckpt", "again"):
        assert_answers_as(lightning_lm.load(tmp_path / name, model_class=kind), module)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ([], "init_from="),
        (["init_from=xlnet-small-imdb", "model.freeze_backbone=true"], "model.freeze_backbone"),
        (["init_from=xlnet-small-imdb", "model.lora.alpha=4"], "model.lora cannot be 'alpha'"),
    ],
)
def test_refusals(settings, cause, reviews, cli, tmp_path):
    where = [f"data.train={reviews}", f"output_dir={tmp_path}"]
    assert cause in cli("train", "recipe=xlnet_small", "model.lora.rank=2", *settings, *where, expect=2).err
