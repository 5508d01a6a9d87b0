"""ShardedStrategy against one process. All that needs two ranks runs in one launch."""

import copy
import os
import pickle
import runpy
import shutil
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import (
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.demos import BoringModel
from plugin_toys import quiet_trainer, weights
from safetensors.torch import load_file
from torch import nn
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.plugins import (
    ExactResume,
    FusedAdam,
    LargeBatchDDPStrategy,
    Muon,
    ScaledPrecision,
    ShardedStrategy,
)
from lightning_lm.plugins.sharded.blocks import find_blocks

TOKENS = torch.randint(11, (32, 6), generator=torch.Generator().manual_seed(0))
ADAM = partial(FusedAdam, lr=1e-2, eps=1e-4)  # a smaller eps would amplify the rounding of zero gradients


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )

    def forward(self, x):
        mixed = nn.functional.scaled_dot_product_attention(
            *self.qkv(self.norm(x)).chunk(3, -1), is_causal=True
        )
        return x + self.out(mixed).tanh()


class GPT(L.LightningModule):
    """With tied weights, a scalar, and rows that two ranks cannot share evenly."""

    def __init__(self, optimizer=ADAM, seed=0, width=9):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.head = nn.Embedding(11, width), nn.Linear(width, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.layers = nn.Sequential(Block(width), Block(width))
        self.temperature = nn.Parameter(torch.tensor(3.0))
        self.make_optimizer, self.validated, self.held = optimizer, 0, None

    def training_step(self, tokens):
        logits = self.head(self.layers(self.embedding(tokens[:, :-1]))) / self.temperature
        return nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())

    def on_before_optimizer_step(self, optimizer):
        self.held = sum(getattr(p, "_local_tensor", p).numel() for p in self.parameters())

    def validation_step(self, tokens):
        self.validated += len(tokens)
        self.log("val_loss", GPT.training_step(self, tokens), batch_size=len(tokens))

    def configure_optimizers(self):
        return self.make_optimizer([param for param in self.parameters() if param.requires_grad])


class ShardsItself(GPT):
    def configure_model(self):
        if self.trainer.world_size > 1:
            fully_shard(self.layers[0], mesh=self.device_mesh["data_parallel"])

    def on_train_start(self):
        assert not isinstance(self.layers[1], FSDPModule)


def in_place():
    """A layer that is a block gives a view, which the next one changes."""
    module = GPT()
    module.layers.extend([nn.Linear(9, 9), nn.ReLU(inplace=True)])
    return module


def with_lora():
    import peft

    module = GPT()
    peft.inject_adapter_in_model(peft.LoraConfig(r=3, target_modules=["qkv"]), module)
    return module


def compiled():
    module = GPT()
    module.layers[0].compile(backend="eager")
    return torch.compile(module, backend="eager")


def train(module, mode=None, callbacks=(), resume=None, steps=6, blocks=("Block",), **options):
    """On the ranks that there are, with global batches of 8 in one order. 4 steps are an epoch."""
    sharded = {"strategy": ShardedStrategy(8, blocks=blocks), "devices": 2}
    trainer = quiet_trainer(
        **(sharded if "LOCAL_RANK" in os.environ else {}),
        plugins=mode and ScaledPrecision(mode),
        callbacks=[*callbacks, ExactResume(0)],
        **{"max_steps": steps, "gradient_clip_val": 0.1, "num_sanity_val_steps": 1, **options},
    )
    if "LOCAL_RANK" in os.environ:
        data = DataLoader(TOKENS, 2, shuffle=True)  # so that two batches are accumulated
    else:
        data = DataLoader(TOKENS, 8, sampler=DistributedSampler(TOKENS, num_replicas=1, rank=0))
    trainer.fit(module, data, DataLoader(TOKENS[:5], 2), ckpt_path=resume)
    return trainer


CASES = {
    "adam": lambda: (GPT(seed=int(os.environ.get("LOCAL_RANK", 0))), {}),
    "sgd": lambda: (
        GPT(partial(torch.optim.SGD, lr=0.5, momentum=0.9)),
        {"gradient_clip_algorithm": "value"},
    ),
    "muon": lambda: (GPT(partial(Muon, lr=1e-2, eps=1e-4)), {}),
    "itself": lambda: (ShardsItself(), {}),
    "in_place": lambda: (in_place(), {"blocks": ["Linear"]}),
    "lora": lambda: (with_lora(), {}),
    "compiled": lambda: (compiled(), {}),
    "averaged": lambda: (GPT(), {"callbacks": [EMAWeightAveraging(decay=0.5)]}),
    "fp16": lambda: (GPT(), {"mode": "fp16"}),
    "bf16": lambda: (GPT(), {"mode": "bf16"}),
    "bf16_true": lambda: (GPT(), {"mode": "bf16_true"}),
}


def outcome(case):
    module, options = CASES[case]()
    trainer = train(module, **options)
    return weights(module), trainer.callback_metrics["val_loss"]


def refusal(*arguments, **options):
    with pytest.raises(UserError) as error:
        train(*arguments, **options)
    return str(error.value)


def everything_on_two_ranks():
    results = {case: outcome(case) for case in CASES}
    savers = [ModelCheckpoint(".", "{step}", save_top_k=-1, every_n_train_steps=3)]
    savers += [ModelCheckpoint("kept", "{step}", save_on_train_epoch_end=False, save_last=True)]
    trainer = train(module := GPT(), callbacks=savers, val_check_interval=4)
    trainer.save_checkpoint("after.ckpt")
    results["saved"], results["held"] = weights(module), module.held
    assert type(module.layers[0]) is Block and module.head.weight is module.embedding.weight
    assert module.temperature.shape == () and pickle.dumps(copy.deepcopy(module.layers)[0].qkv)
    module.validated = 0
    trainer.validate(module, DataLoader(TOKENS[:5], 2), verbose=False)
    results["validated"] = module.validated
    train(module, steps=1)  # which shards it again
    train(GPT(), callbacks=[ModelCheckpoint(".", "weights", save_weights_only=True)], steps=3)

    for name, kind, path in [
        ("resumed", GPT, "step=3"),
        ("itself", ShardsItself, "step=3"),
        ("one", GPT, "one"),
    ]:
        train(module := kind(seed=1), resume=f"{path}.ckpt")
        results[f"from {name}"] = weights(module)
    for steps, resume in [(3, None), (6, "half.ckpt")]:
        saver = ModelCheckpoint(".", "half", enable_version_counter=False)
        train(module := GPT(), "bf16_true", [saver], resume, steps)
    results["from half"] = weights(module)

    silent = GPT()
    silent.training_step = lambda tokens: None
    with pytest.raises(RuntimeError, match=r"whole_weights\(\)"):
        train(GPT(), callbacks=[LambdaCallback(on_train_start=lambda _, module: module.head(torch.ones(9)))])
    results["refusals"] = [
        refusal(GPT(), "fp16_master"),
        refusal(GPT(), blocks=["Layer"]),
        refusal(GPT(), callbacks=[StochasticWeightAveraging(0.1)], max_epochs=2),
        refusal(silent),
    ]
    return results


def test_two_ranks_equal_one_process_and_checkpoints_move_between_them(on_ranks):
    pytest.importorskip("peft")
    train(GPT(), steps=3).save_checkpoint("one.ckpt")
    first, second = on_ranks(everything_on_two_ranks)
    alone, start = {case: outcome(case) for case in CASES if "16" not in case}, weights(GPT())
    for case in CASES:
        assert_close(first[case], second[case], rtol=0, atol=0)
        if case in alone:
            assert_close(first[case], alone[case], rtol=0, atol=2e-5, msg=lambda text: f"{case}: {text}")  # noqa: B023
    expected = alone["adam"][0]
    for mode, share in {"fp16": 0.01, "bf16": 0.05, "bf16_true": 0.3}.items():
        assert 0 < (first[mode][0] - expected).norm() < share * (start - expected).norm(), mode
    assert first["held"] + second["held"] == len(start) and first["held"] < 0.6 * len(start)
    assert (first["validated"], second["validated"]) == (3, 2)

    assert torch.equal(first["from resumed"], first["saved"])
    assert torch.equal(first["from half"], first["bf16_true"][0])
    ShardedStrategy.merge_checkpoint("step=3.ckpt", "merged.ckpt")
    train(module := GPT(seed=1), resume="merged.ckpt")
    for resumed in (first["saved"], first["from itself"], first["from one"], weights(module)):
        assert_close(resumed, expected, rtol=0, atol=2e-5)
    merged = weights(GPT.load_from_checkpoint("merged.ckpt"))
    assert_close(weights(GPT.load_from_checkpoint("weights.ckpt")), merged, rtol=0, atol=0)
    assert torch.equal(weights(GPT.load_from_checkpoint("after.ckpt")), first["saved"])
    files = sorted(path.name for path in Path("kept").iterdir())
    assert files == ["last.ckpt", "last.ckpt.shards", "step=6.ckpt", "step=6.ckpt.shards"]
    shards = list(Path("kept/last.ckpt.shards").iterdir())
    assert len(shards) == 2
    shards[0].unlink()
    with pytest.raises(UserError, match=r"A shard of .* is missing"):
        ShardedStrategy.merge_checkpoint("kept/last.ckpt", "merged.ckpt")
    for message, way_out in zip(
        first["refusals"], ["mode 'fp16'", "names Layer", "Use WeightAveraging", "times zero"], strict=True
    ):
        assert way_out in message


RECIPES = ("mlstm_lm", "xlnet_small", "scene_text", "text_classifier")


def train_recipes(folder):
    """Each recipe under DDP, and sharded with a stop by signal after two steps."""
    tiny = runpy.run_path(str(Path(__file__).parents[1] / "gpu" / "tiny_recipes.py"))
    for recipe in RECIPES:
        keys = tiny["settings"](recipe, folder) | {
            "trainer.max_steps": 4,
            "trainer.enable_progress_bar": False,
        }
        keys |= {"checkpointing.every_steps": 2, "optimizer.eps": 1e-3, "data.batch_size": 2}
        tiny["train"](recipe, keys | {"hardware": "cpu_ddp", "output_dir": f"{recipe}-ddp"})
        keys |= {"hardware": "cpu_sharded", "output_dir": recipe}
        if recipe == "xlnet_small":
            keys |= {"hardware.strategy.blocks": ["Layer"], "model.activation_checkpointing": True}
        with pytest.raises(KeyboardInterrupt, match="Stopped, with a checkpoint"):
            tiny["train"](recipe, keys | {"callbacks.stop._target_": "plugin_toys.Terminate"})
        if recipe == "mlstm_lm" and os.environ["LOCAL_RANK"] == "0":
            shutil.copytree(recipe, "moved")
        torch.distributed.barrier()
        tiny["train"](None, {"resume": recipe, "trust_code": True, "checkpointing.every_steps": 1})


def test_runs_stop_resume_and_end_with_the_model_of_ddp(on_ranks, cli, reviews):
    pytest.importorskip("transformers")
    on_ranks(train_recipes, Path(reviews).parent)
    cli("train", "resume=moved", "hardware=cpu", "trust_code=true", "checkpointing.keep=1")
    for folder, recipe in [*zip(RECIPES, RECIPES, strict=True), ("moved", "mlstm_lm")]:
        ours, peer = (load_file(f"{run}/model/model.safetensors") for run in (folder, f"{recipe}-ddp"))
        assert_close(ours, peer, rtol=1e-4, atol=1e-5, msg=lambda text: f"{folder}: {text}")  # noqa: B023
    kept = sorted(path.name.partition(".")[2] for path in Path("mlstm_lm/checkpoints").iterdir())
    assert kept == ["ckpt", "ckpt", "ckpt.shards", "ckpt.shards"]
    assert not list(Path("moved/checkpoints").glob("*.shards"))
    last = max(Path("xlnet_small/checkpoints").glob("*.ckpt"))
    assert len(lightning_lm.load(last).predict(["A fine film."])) == 1


def test_blocks_are_the_large_items_of_lists_that_can_be_called():
    with torch.device("meta"):
        module = GPT(width=128)
        assert find_blocks(module, None) == list(module.layers)
        assert find_blocks(nn.Sequential(module.layers, nn.Linear(128, 2)), None) == list(module.layers)
        module.layers[1].out = module.layers[0].out
        assert find_blocks(module, ["Block"]) == []
        holders = nn.ModuleList(nn.ParameterDict({"weight": torch.empty(256, 256)}) for _ in range(3))
        assert find_blocks(holders, None) == find_blocks(GPT(), None) == []


@pytest.mark.parametrize(
    ("name", "kind"), [("sharded", ShardedStrategy), ("large_batch_ddp", LargeBatchDDPStrategy)]
)
def test_lightning_cli_takes_the_name_and_the_class_path(name, kind, monkeypatch):
    pytest.importorskip("jsonargparse")
    monkeypatch.setattr("sys.argv", ["main.py"])

    def strategy(*arguments):
        options = {"run": False, "seed_everything_default": False, "trainer_defaults": {"accelerator": "cpu"}}
        return LightningCLI(BoringModel, args=list(arguments), **options).trainer.strategy

    assert type(strategy(f"--trainer.strategy={name}")) is kind
    path = f"lightning_lm.plugins.{kind.__name__}"
    chosen = strategy(f"--trainer.strategy={path}", "--trainer.strategy.global_batch_size=64")
    assert type(chosen) is kind and chosen.global_batch_size == 64
