"""Train scene-text-large: python zoo_scripts/train_reader.py DATA FONTS FOLDER SECONDS [BATCH]

DATA is from reader_data.py, and FONTS from subset_fonts.py. The learning rate follows the clock. FOLDER gets
the last weights and their moving average. It uses a GPU if there is one, and all cores to draw.
"""

import copy
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from reader_batches import MIX, Batches, Drawing, read_crops
from safetensors.torch import save_file
from torch import Tensor, nn

from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.plugins.optim.muon import Muon
from lightning_lm.tasks.pictures.charset import LATIN
from lightning_lm.tasks.pictures.layers import Residual

SIZES = {"extractor": "wide_compact", "sequence": "mixer_lstm", "channels": 256, "in_channels": 3, "widen": 1}
LEARNING_RATE, WEIGHT_DECAY, WARMUP = 2e-3, 0.1, 0.03
FIXED_FROM = 0.55  # Words and lines have unlike batch statistics. From here on, both get the running ones.
REPORTS = 10


def plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


class Validation:
    """The word accuracy of greedy decoding. For drawn crops, case and punctuation count."""

    def __init__(self, folder: Path, network: SceneTextNetwork) -> None:
        self.sets = {}
        for path in sorted(folder.glob("*.parquet")):
            images, texts = zip(*read_crops(path), strict=True)
            width = 288 if path.stem == "lines" else 128
            self.sets[path.stem] = to_batch([network.preprocess(i, width=width) for i in images]), texts

    @torch.no_grad()
    def __call__(self, network: SceneTextNetwork, device: torch.device, rows: int) -> str:
        scores, torch.backends.cudnn.benchmark = [], False
        for name, (images, texts) in self.sets.items():
            found, _ = network.head.decode(network.eval()(images[:rows].to(device)))
            pairs = list(zip(map(network.charset.decode, found), texts, strict=False))
            if name == "held_out":
                pairs = [(plain(a), plain(b)) for a, b in pairs]
            scores.append(f"{name} {np.mean([a == b for a, b in pairs]):.3f}")
        torch.backends.cudnn.benchmark = True
        return " ".join(scores)


def loss_of(network: SceneTextNetwork, images: Tensor, labels: np.ndarray) -> Tensor:
    """CTC's loss for each character. The images are grey already."""
    lengths, device = (labels > 0).sum(1), images.device
    targets = torch.from_numpy(labels[:, : lengths.max()].astype(np.int64)).to(device, non_blocking=True)
    sequence = network.sequence
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        for layer in list(network.extractor)[1:]:
            images = layer(images)
        frames = sequence.before(images.mean(2).transpose(1, 2).float())
        with torch.autocast(device.type, enabled=False):  # cuDNN would take fp16, whose gradients underflow.
            states = sequence.lstm(frames)[0]
        logits = network.head(sequence.after(frames + sequence.projection(states)))
    scores, steps = logits.float().log_softmax(2).transpose(0, 1), torch.full((len(logits),), logits.shape[1])
    total = F.ctc_loss(scores, targets, steps, torch.from_numpy(lengths), reduction="sum", zero_infinity=True)
    return total / int(lengths.sum())


def floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


def save(network: nn.Module, path: Path) -> None:
    """As a model folder's model.safetensors, in fp16."""
    weights = {f"network.{name}": tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    save_file({name: w.half() if w.is_floating_point() else w for name, w in weights.items()}, path)


def main(data: Path, fonts: Path, folder: Path, seconds: float, size: int) -> None:
    end = time.time() + seconds
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = SceneTextNetwork(SceneTextSettings.of({"charset": LATIN, **SIZES}))
    for unit in network.modules():
        if isinstance(unit, Residual):
            nn.init.constant_(unit.second.norm.get_parameter("weight"), 0.2)
        elif isinstance(unit, nn.BatchNorm2d):
            unit.momentum = 0.02
    average = copy.deepcopy(network)

    spool = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    Drawing(network, data, fonts, Path(spool.name)).start(max(len(os.sched_getaffinity(0)) - 1, 1))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")  # after the forks
    torch.backends.cudnn.benchmark = True
    weights, averages = floats(network.to(device)), floats(average.to(device))
    validation, batches = Validation(data / "val", network), Batches(Path(spool.name), size, device)
    matrices, vectors = ([p for p in network.parameters() if (p.dim() > 1) == wide] for wide in (True, False))
    optimizer = Muon([{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": vectors}])
    while min(pool.count for pool in batches.pools.values()) < 4:
        if time.time() > end - seconds + 120:
            sys.exit("No crops were drawn in 120 seconds.")
        time.sleep(0.2)
        batches.collect()
    for width in MIX:  # cuDNN tries its kernels for each shape.
        loss_of(network.train(), *batches.batch(width)).backward()

    start, rng, step, reports, losses = time.time(), random.Random(0), 0, 0, defaultdict(list)
    print(f"Training on {device} for {end - start:.0f} s.")
    while reports < REPORTS:
        progress, step = min((time.time() - start) / (end - start), 1), step + 1
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * min(progress / WARMUP, (1 - progress) / 0.8, 1)
        if progress > FIXED_FROM:
            network.fix_statistics()
        (width,) = rng.choices(list(MIX), [share for share, _ in MIX.values()])
        loss = loss_of(network, *batches.batch(width))
        if np.isfinite(value := loss.item()):
            losses[width].append(value)
            if step % 8 == 0:
                batches.collect()
                torch._foreach_lerp_(averages, weights, max(0.01, 8 / step))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(matrices + vectors, 2.0)
            optimizer.step()
        else:
            print(f"The loss of step {step} is {value}. Going on from the average weights.")
            network.load_state_dict(average.state_dict())
            optimizer.state.clear()
        if progress * REPORTS >= reports + 1:
            reports += 1
            means = " ".join(f"{width}: {np.mean(losses[width]):.3f}" for width in sorted(losses))
            print(f"{time.time() - start:.0f} s, step {step}, loss by width {means}")
            for name, model in (("last", network), ("average", average)):
                save(model, folder / f"{name}.safetensors")
                print(f"  {name}: {validation(model, device, size)}")
            network.train()
            losses.clear()
    print("Drawn:", {key: pool.count for key, pool in batches.pools.items()})


if __name__ == "__main__":
    data, fonts, folder = map(Path, sys.argv[1:4])
    main(data, fonts, folder, float(sys.argv[4]), int(sys.argv[5]) if sys.argv[5:] else 1024)
