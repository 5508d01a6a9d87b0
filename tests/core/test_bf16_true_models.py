"""Whole models in `bf16_true`, compiled, accumulated, averaged and under peft, beside plain fp32."""

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging
from lightning_lm.benchmarks.plugins_modes import ByteGPT
from torch.utils.data import DataLoader

from lightning_lm.plugins import Muon, ScaledPrecision

ADAM = {"optimizer": {"name": "adam", "lr": 0.02, "eps": 1e-4}, "schedule": {"name": "constant"}}
NO_DROPOUT = {
    "mlstm_lm": {"dropout": 0.0},
    "xlnet": {"dropout": 0.0, "attention_dropout": 0.0, "token_dropout": 0.0},
}
#: With balanced labels, a tiny classifier's gradients cancel.
UNEVEN = {"train": {"text": [f"a film {n}" for n in range(16)], "label": ["0"] * 14 + ["1"] * 2}}
DATA = {"scene_text": {"augment": False}, "xlnet": UNEVEN, "text_classifier": UNEVEN}
each_device = pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def change(module, data, plugin=None, accelerator="cpu"):
    """What three steps of two batches do to the average of the trainable weights."""

    def values():
        return torch.cat([param.detach().flatten() for param in module.parameters() if param.requires_grad])

    for layer in module.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    before = values()
    quiet = dict.fromkeys(
        ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
    )
    options = {"max_steps": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0, "limit_val_batches": 0}
    callbacks = [EMAWeightAveraging(decay=0.5, use_buffers=False)]
    L.seed_everything(0)
    L.Trainer(
        accelerator=accelerator, devices=1, plugins=plugin, callbacks=callbacks, **quiet, **options
    ).fit(module, data)
    return values() - before


def assert_follows_fp32(make, accelerator, compiled=lambda module: module.network):
    (module, data), graphs, dtypes = make(), [], set()

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    if accelerator == "cpu":  # tracing needs a real device
        torch.compiler.reset()
        compiled(module).compile(backend=backend)
    for param in module.parameters():
        if param.requires_grad and param.ndim > 1:
            param.register_hook(lambda grad: dtypes.add(grad.dtype))
    found, expected = change(module, data, ScaledPrecision("bf16_true"), accelerator), change(*make())
    assert torch.bfloat16 in dtypes and (graphs or accelerator != "cpu")
    assert torch.cosine_similarity(found, expected, 0) > 0.8
    assert found.norm().item() == pytest.approx(expected.norm().item(), rel=0.1)
    return module


@each_device
@pytest.mark.parametrize("family", ["mlstm_lm", "xlnet", "scene_text", "text_classifier"], indirect=True)
def test_our_modules(family, accelerator):
    def make():
        torch.manual_seed(0)
        data = family.data(**DATA.get(family.name, {}))
        module = family.module(data, **ADAM, **NO_DROPOUT.get(family.name, {}))
        if family.name == "text_classifier":
            peft = pytest.importorskip("peft")
            peft.inject_adapter_in_model(
                peft.LoraConfig(r=2, target_modules=["value", "classifier"]), module.network
            )
        return module, data

    assert_follows_fp32(make, accelerator)


@each_device
def test_a_gpt_whose_weights_stay_tied(accelerator):
    windows = torch.randint(16, (12, 9), generator=torch.Generator().manual_seed(0))

    def make():
        return ByteGPT(lambda params, lr: Muon(params, 0.05, eps=1e-4), 16, 8), DataLoader(windows, 2)

    module = assert_follows_fp32(make, accelerator, compiled=lambda module: module.blocks[0])
    assert module.head.weight is module.embed.weight
