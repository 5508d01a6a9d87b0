"""Grow scene-text-base into the start of scene-text-large: python zoo_scripts/grow_reader.py CROPS FOLDER

New channels start at random and no old channel reads them, and new blocks start as the identity. The model
so reads nearly as it did. CROPS is a set of crops, from which the batch statistics are taken.
"""

import sys
from itertools import islice

import torch
from torch import Tensor, nn

from lightning_lm import SceneTextData, SceneTextRecognizer

#: The old extractor's layers, and where each goes.
PLACES = {"1": "2", "2": "3.0", "3": "4", "4": "5.0", "added": "5.1", "5": "6"}
GAIN = 4  # Weight decay left the old maps near 0.1, which is little beside a step of a bias.


def grow(old: Tensor, new: Tensor) -> None:
    """`old` takes the first outputs and inputs of `new`. The other outputs get weights of its size."""
    if old.dim() > 1:
        new.normal_(std=(old.square().sum() / len(old) / new[0].numel()).sqrt().item())
        new[: len(old)] = 0
    new[tuple(map(slice, old.shape))] = old


def renormalise(norm: nn.BatchNorm2d, maps: Tensor, kept: int) -> None:
    """Give `norm` the statistics of `maps`. Its first `kept` channels still give what they gave."""
    assert norm.running_mean is not None and norm.running_var is not None
    mean, variance = maps.mean((0, 2, 3)), maps.var((0, 2, 3)) + 1e-4
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    norm.bias[:kept] += (scale * (mean - norm.running_mean))[:kept]
    norm.weight[:kept] = (scale * (variance + norm.eps).sqrt())[:kept]
    norm.running_mean, norm.running_var = mean, variance


@torch.no_grad()
def grown(base: SceneTextRecognizer, crops: str, **changes: object) -> SceneTextRecognizer:
    sizes = {"extractor": "wide_compact", "channels": 256, "in_channels": 3}
    large = SceneTextRecognizer(**(dict(base.settings) | sizes | changes))
    weights, kept = large.network.state_dict(), {}
    for name, weight in large.network.extractor.named_parameters():
        if name.endswith("conv.weight"):
            weight.normal_(std=0.045)  # as large as the old kernels, so that one learning rate suits all
        elif name.endswith("norm.weight"):
            weight.fill_(0 if "second" in name else 0.4)
    for name, old in base.network.state_dict().items():
        stage, layer, rest = name.split(".", 2)
        if stage == "extractor":
            name = f"{stage}.{PLACES[layer]}.{rest}"
            before, after = 1 if layer == "1" else GAIN, 1 if layer == "5" else GAIN
            gains = {"running_mean": before, "running_var": before**2, "weight": after, "bias": after}
            old = old * gains.get(rest.rpartition("norm.")[2], 1)
        new, kept[name] = weights[name], old.numel()
        if name.endswith("neighbours.weight"):  # three frames' features, side by side
            old, new = old.unflatten(1, (3, -1)), new.unflatten(1, (3, -1))
        grow(old, new)

    data = SceneTextData(crops, batch_size=256)
    data.attach(large.collator())
    hooks = [
        norm.register_forward_pre_hook(
            lambda norm, inputs, name=name: renormalise(norm, inputs[0], kept.get(f"{name}.weight", 0))
        )
        for name, norm in large.network.named_modules()
        if isinstance(norm, nn.BatchNorm2d)
    ]
    large.eval()(max((batch["images"] for batch in islice(data.train_dataloader(), 3)), key=len))
    for hook in hooks:
        hook.remove()
    return large


if __name__ == "__main__":
    torch.manual_seed(0)
    grown(SceneTextRecognizer.from_pretrained("scene-text-base"), sys.argv[1]).save_pretrained(sys.argv[2])
