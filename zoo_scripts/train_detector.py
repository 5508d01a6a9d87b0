"""Train `text-detector-base`: python zoo_scripts/train_detector.py START PHOTOS FONTS WORDS END FOLDER

START is the folder of `text-detector-small`, which gets a second residual block in each stage. WORDS is the
words.json of reader_data.py. The learning rate follows the clock, down to 0 at the Unix time END. FOLDER gets
the last weights and their moving average.
A GPU learns far faster than the cores draw, so it replays each crop, in other windows and in other light.
"""

import json
import mmap
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from lightning_lm.models.text_detector.crops import real_crop, synthetic_crop
from lightning_lm.models.text_detector.network import TextDetectorNetwork
from lightning_lm.models.text_detector.settings import TextDetectorSettings
from lightning_lm.models.text_detector.targets import detection_loss, target_maps
from lightning_lm.plugins.optim.muon import Muon
from lightning_lm.tasks.pictures.annotations import MarkedPicture, read_pictures
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.charset import LATIN, Charset
from lightning_lm.tasks.pictures.styles import SyntheticText

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DRAWN, SEEN = 320, 256  # the sides of a crop, and of the window on it
GROUP, REAL = 16, 7  # Crops are drawn in groups, whose first ones are of photographs.
BATCH, BUFFER = (12, 3000) if DEVICE.type == "cuda" else (1, 100)  # groups
WORKERS, SLOTS = max(len(os.sched_getaffinity(0)) - 2, 1), 8
LEARNING_RATE, WARMUP = 4e-3, 0.04


def shared(*shape: int, dtype: type = np.uint8) -> np.ndarray:
    return np.ndarray(shape, dtype, mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize))


class Replay:
    """Each worker fills a ring of slots in shared memory, which `collect` moves to a ring on the device."""

    def __init__(self, photos: list[MarkedPicture], fonts: str, words: str) -> None:
        self.slots = [shared(WORKERS, SLOTS, GROUP, side, side, 3) for side in (DRAWN, DRAWN // 2)]
        self.drawn, self.taken = shared(2, WORKERS, dtype=np.int64)
        counts = Counter(json.loads(Path(words).read_text()))
        self.text = SyntheticText(Charset(LATIN), 32, "RGB", [fonts], counts)
        fork = multiprocessing.get_context("fork").Process
        self.workers = [fork(target=self._draw, args=(n, photos), daemon=True) for n in range(WORKERS)]
        for worker in self.workers:
            worker.start()
        self.images, self.targets = (
            torch.empty(BUFFER, *slots.shape[2:], dtype=torch.uint8, device=DEVICE) for slots in self.slots
        )

    def _draw(self, worker: int, photos: list[MarkedPicture]) -> None:
        os.nice(5)
        torch.set_num_threads(1)
        photos = [MarkedPicture(photo.name, photo.image(), photo.marks) for photo in photos[worker::WORKERS]]
        self.text.backgrounds, rng = Backgrounds(photos, "RGB"), random.Random(worker)
        for group in count():
            while group - self.taken[worker] >= SLOTS:
                time.sleep(0.01)
            images, targets = (slots[worker, group % SLOTS] for slots in self.slots)
            crops = [real_crop(rng.choice(photos), DRAWN, rng) for _ in range(REAL)]
            crops += [synthetic_crop(self.text, DRAWN, rng) for _ in range(GROUP - REAL)]
            for n, (image, marks) in enumerate(crops):
                images[n] = image
                targets[n] = (255 * target_maps(marks, image.size).numpy().transpose(1, 2, 0)).round()
            self.drawn[worker] += 1

    def collect(self) -> None:
        if 2 * sum(worker.is_alive() for worker in self.workers) < WORKERS:
            raise RuntimeError("Most of the drawing processes have failed.")
        for worker in range(WORKERS):
            for group in range(self.taken[worker], self.drawn[worker]):
                for ring, slots in zip((self.images, self.targets), self.slots, strict=True):
                    ring[int(self.taken.sum()) % BUFFER].copy_(torch.from_numpy(slots[worker, group % SLOTS]))
                self.taken[worker] += 1

    def batch(self) -> tuple[Tensor, Tensor]:
        """Images and targets [BATCH * GROUP, 3, side, side], from 0 to 1."""
        groups = torch.randint(min(int(self.taken.sum()), BUFFER), (BATCH, GROUP), device=DEVICE)
        half, stretched = SEEN // 2, random.random() < 0.5
        height, width = (round(half * random.uniform(0.8, 1.2)) if stretched else half for _ in range(2))
        y, x = (random.randint(0, DRAWN // 2 - side) for side in (height, width))
        parts = []
        for ring, zoom in ((self.images, 2), (self.targets, 1)):
            window = ring.narrow(2, zoom * y, zoom * height).narrow(3, zoom * x, zoom * width)
            crops = window[groups, torch.arange(GROUP, device=DEVICE)]
            crops[: BATCH // 4, :REAL] = crops[: BATCH // 4, :REAL].flip(3)  # Photographs are few.
            crops = crops.flatten(0, 1).permute(0, 3, 1, 2) / 255
            parts.append(F.interpolate(crops, zoom * half, mode="bilinear") if stretched else crops)
        return parts[0], parts[1]


def relit(images: Tensor) -> Tensor:
    """From [0, 1] to [-1, 1]. Each change is made to a share of the images."""

    def amount(share: float, channels: int = 1) -> Tensor:
        chosen = torch.rand(len(images), 1, 1, 1, device=DEVICE) < share
        return chosen * torch.rand(len(images), channels, 1, 1, device=DEVICE)

    images = images.lerp(images.roll(random.choice((1, 2)), 1), amount(0.3))  # hue
    images = images.pow(2 ** (0.7 * (amount(0.3) - amount(0.3))))
    images = images * (1 - 0.25 * amount(0.3, 3))  # the light's colour
    images = images.lerp(amount(1), 0.5 * amount(0.25))  # contrast
    images = images.addcmul(torch.randn_like(images[:, :1]), 0.03 * amount(0.25)).clamp(0, 1)
    return (2 * images - 1) * (1 - 2 * amount(0.06).sign())


def deepened(start: Path) -> nn.Module:
    """The new blocks start as the identity."""
    network = TextDetectorNetwork(TextDetectorSettings(depth=2))
    weights = {name.removeprefix("network."): w for name, w in load_file(start / "model.safetensors").items()}
    added, unused = network.load_state_dict(weights, strict=False)
    assert not unused, unused
    for name in added:
        if name.endswith("second.norm.weight"):
            nn.init.zeros_(network.get_parameter(name))
    return network


def save(network: nn.Module, file: Path) -> None:
    save_file({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, file)


def main(start: Path, photos: str, fonts: str, words: str, end: float, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    replay = Replay(read_pictures(photos), fonts, words)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = deepened(start).to(DEVICE)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)
    optimizer = Muon(network.parameters(), LEARNING_RATE, weight_decay=0.1)
    while replay.taken.sum() < 4 * BATCH:
        replay.collect()
        time.sleep(0.05)
    begin, tenths, losses = time.time(), 0, []
    for step in count(1):
        progress = min((time.time() - begin) / (end - begin), 1)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(progress / WARMUP, 1, (1 - progress) / 0.8)
        images, targets = replay.batch()
        images = relit(images)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            logits = network(images)
        loss = detection_loss(logits, targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        losses.append(loss.detach())
        if step % 10 == 0:  # Both wait for the device.
            replay.collect()
            average.update_parameters(network)
        if int(10 * progress) > tenths:
            tenths, mean, losses = int(10 * progress), torch.stack(losses).mean(), []
            crops = f"crops seen {step * BATCH * GROUP:,}, drawn {replay.taken.sum() * GROUP:,}"
            print(f"{time.time() - begin:.0f} s: step {step}, loss {mean:.3f}, {crops}", flush=True)
            if not mean.isfinite():
                raise RuntimeError("The loss is not finite.")
            save(network, folder / "last.safetensors")
            save(average.module, folder / f"average-{max(tenths, 6)}.safetensors")
        if progress == 1:
            break


if __name__ == "__main__":
    start, photos, fonts, words, end, folder = sys.argv[1:]
    main(Path(start), photos, fonts, words, float(end), Path(folder))
