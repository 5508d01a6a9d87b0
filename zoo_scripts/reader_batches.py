"""The batches of train_reader.py. Processes draw crops without pause, and the device keeps and varies them.

A GPU takes crops several times as fast as 16 cores draw them, so each is shown more than once.
"""

import io
import json
import multiprocessing
import os
import pickle
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lightning_lm.models.scene_text.extractors import PrincipalColour
from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.tasks.pictures.annotations import read_pictures
from lightning_lm.tasks.pictures.augment import augment
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.styles import Sample, SyntheticText

#: By width: its share of the steps, and the shares of its batches.
MIX = {
    128: (0.66, {"sign": 0.55, "real": 0.22, "printed": 0.2, "blank": 0.03}),
    192: (0.12, {"line": 0.66, "sign": 0.3, "real": 0.04}),
    288: (0.09, {"line": 1.0}),
    448: (0.08, {"line": 1.0}),
    704: (0.05, {"line": 1.0}),
}
#: The shares of the drawing time.
EFFORT = {("sign", 128): 42, ("real", 128): 11, ("printed", 128): 14, ("blank", 128): 1}
EFFORT |= {("line", 192): 9, ("line", 288): 8, ("line", 448): 8, ("line", 704): 7}


def read_crops(path: Path) -> list[Sample]:
    rows = pd.read_parquet(path).itertuples()
    return [(Image.open(io.BytesIO(row.image)).convert("RGB"), row.label) for row in rows]


def grey(image: Image.Image, width: int) -> np.ndarray:
    """As the extractor's first layer makes it, which has no weights. Grey takes a third of the memory."""
    pixels = np.asarray(image.resize((width, 32), Image.Resampling.BICUBIC))
    if image.mode == "L":
        return pixels
    return (PrincipalColour()(to_batch([pixels]))[0, 0].numpy() * 127.5 + 128).astype(np.uint8)


class Drawing:
    """Leaves files of crops and labels in `spool`."""

    def __init__(self, network: SceneTextNetwork, data: Path, fonts: Path, spool: Path) -> None:
        self.charset, self.fits, self.spool = network.charset, network.fits, spool
        words = Counter(json.loads((data / "words.json").read_text()))
        photos = read_pictures(str(data / "photos.parquet"))
        self.texts = [
            SyntheticText(self.charset, 32, mode, [fonts], words, self.fits, Backgrounds(photos, mode))
            for mode in ("L", "RGB")
        ]
        crops = [(image, self.charset.spell(text)) for image, text in read_crops(data / "train.parquet")]
        self.real = [(image, text) for image, text in crops if text and not self.charset.missing(text)]

    def start(self, count: int) -> None:
        for seed in range(count):
            multiprocessing.get_context("fork").Process(target=self._work, args=(seed,), daemon=True).start()

    def _draw(self, kind: str, width: int, rng: random.Random) -> Sample:
        in_colour = rng.random() < (0.6 if kind == "real" else 0.2)  # Grey is faster.
        text = self.texts[in_colour]
        if kind == "real":
            image, label = rng.choice(self.real)
            image = image.convert(text.mode)
            return (image if rng.random() < 0.3 else augment(image, rng, 32)), label
        if kind == "line":
            return text.line(rng, width / 32, partial(self.fits, width=width))
        style: Callable[[random.Random], Sample] = getattr(text, kind)
        return style(rng)

    def _work(self, seed: int) -> None:
        os.nice(10)
        rng, spent, parent = random.Random(seed), dict.fromkeys(EFFORT, 0.0), os.getppid()
        while os.getppid() == parent:
            kind, usual = key = min(spent, key=lambda key: (spent[key] + rng.random() / 100) / EFFORT[key])
            start, drawn = time.perf_counter(), defaultdict(list)
            while time.perf_counter() < start + 0.5:
                try:
                    image, text = self._draw(kind, usual, rng)
                except Exception as error:  # One font's fault must not end a worker.
                    print(f"A {kind} was not drawn: {error!r}")
                    continue
                long = kind in ("sign", "real") and image.width / image.height > rng.uniform(4, 6)
                width = 192 if long else usual
                if self.fits(text, width):
                    label = np.zeros(width // 4, np.int16)  # Class 0 is the blank.
                    label[: len(text)] = np.array(self.charset.encode(text)) + 1
                    drawn[kind, width].append((grey(image, width), label))
            spent[key] += time.perf_counter() - start
            arrays = {
                key: [np.stack(part) for part in zip(*rows, strict=True)] for key, rows in drawn.items()
            }
            (file := self.spool / f"{seed}-{time.time_ns()}").write_bytes(pickle.dumps(arrays))
            file.rename(file.with_suffix(".whole"))


class Pool:
    """The latest crops of one kind and width. Their labels stay on the host."""

    def __init__(self, width: int, size: int, device: torch.device) -> None:
        self.images = torch.empty(size, 32, width, dtype=torch.uint8, device=device)
        self.labels, self.count = np.zeros((size, width // 4), np.int16), 0

    def add(self, images: np.ndarray, labels: np.ndarray) -> None:
        rows = np.arange(self.count, self.count + len(images)) % len(self.labels)
        self.images[torch.from_numpy(rows)] = torch.from_numpy(images).to(self.images.device)
        self.labels[rows], self.count = labels, self.count + len(images)

    def take(self, count: int, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
        """Newer crops are likelier, which evens out how often each is shown."""
        ages = (1 - rng.random(count) ** 0.5) * min(self.count, len(self.labels))
        rows = (self.count - 1 - ages.astype(int)) % len(self.labels)
        return self.images[torch.from_numpy(rows).to(self.images.device, non_blocking=True)], self.labels[
            rows
        ]


class Batches:
    """`size` is that of a batch of words. A wider batch has fewer crops."""

    def __init__(self, spool: Path, size: int, device: torch.device) -> None:
        self.spool, self.size, self.rng = spool, size, np.random.default_rng(0)
        self.pools = {
            (kind, width): Pool(width, round(8000 * size * 128 / width * steps * share) + 500, device)
            for width, (steps, shares) in MIX.items()
            for kind, share in shares.items()
        }

    def collect(self) -> None:
        for file in self.spool.glob("*.whole"):
            for key, arrays in pickle.loads(file.read_bytes()).items():
                self.pools[key].add(*arrays)
            file.unlink()

    def batch(self, width: int) -> tuple[Tensor, np.ndarray]:
        """Images [batch, 1, 32, width], and classes [batch, length] padded with 0."""
        counts = {kind: round(self.size * 128 / width * share) for kind, share in MIX[width][1].items()}
        parts = [self.pools[kind, width].take(count, self.rng) for kind, count in counts.items()]
        images = torch.cat([images for images, _ in parts])[:, None] / 255
        scenes = sum(counts.get(kind, 0) for kind in ("sign", "real"))
        first = counts.get("line", 0)
        strength = torch.full((len(images), 1, 1, 1), 0.3, device=images.device)
        strength[first : first + scenes] = 1
        return 2 * varied(images, strength) - 1, np.concatenate([labels for _, labels in parts])


@cache
def interpolation(knots: int, size: int, device: torch.device) -> Tensor:
    """[knots, size]. On a GPU, F.interpolate is slow for many small images."""
    return (1 - (torch.linspace(0, knots - 1, size) - torch.arange(knots)[:, None]).abs()).relu().to(device)


def varied(images: Tensor, strength: Tensor) -> Tensor:
    """Images from 0 to 1, each warped, smeared, shaded, overlaid and scratched by chance."""
    count, _, height, width = images.shape
    device = images.device
    chances = iter(torch.rand(8, count, 1, 1, 1, device=device) / strength)
    amounts = iter(torch.rand(12, count, 1, 1, 1, device=device))

    def sometimes(share: float) -> Tensor:
        return (next(chances) < share) * next(amounts)

    def smooth(channels: int, cells: Sequence[int]) -> Tensor:
        noise = torch.randn(count, channels, *cells, device=device)
        return interpolation(cells[0], height, device).T @ noise @ interpolation(cells[1], width, device)

    y = torch.linspace(-1, 1, height, device=device)[:, None]
    x = torch.linspace(-1, 1, width, device=device)
    # In pixels: a view from the corners, and ripples about a letter wide.
    shift = strength * (1.3 * smooth(2, (2, 2)) + 1.3 * sometimes(0.6) * smooth(2, (3, width // 20)))
    margin = 1 + 0.12 * sometimes(0.5)[:, 0]
    across, down = (
        x * (1 + strength[:, 0] * 2 / width) + shift[:, 0] * 2 / width,
        y * margin + shift[:, 1] / 20,
    )
    images = F.grid_sample(images, torch.stack([across, down], 3), padding_mode="border", align_corners=True)

    for kernel in ((1, 5), (3, 1)):
        blurred = F.avg_pool2d(images, kernel, 1, (kernel[0] // 2, kernel[1] // 2), count_include_pad=False)
        images = images + (sometimes(0.3) - 0.3 * strength * next(amounts)) * (blurred - images)
    images = images.clamp(1e-3, 1) ** (strength * (next(amounts) - 0.5)).exp()
    spread, mean = torch.std_mean(images, (2, 3), keepdim=True)
    ghost = ((images - mean) / (spread + 0.02)).roll(1, 0).flip(2)
    clutter = 0.3 * sometimes(0.25) * ghost + 0.7 * sometimes(0.3) * smooth(1, (3, width // 32))
    images = images + spread * (clutter + 0.25 * sometimes(0.3) * torch.randn_like(images))

    place, slope, tone, chance = torch.rand(4, count, 1, 1, 1, device=device)
    away = (x - 2 * place + 1) * width / 2 - 20 * (2 * slope - 1) ** 3 * y
    covered = (away.abs() < 3.5 * next(amounts)) & (chance < 0.1) & (strength == 1)  # a pole, or a twig
    return torch.where(covered, mean + spread * (3 * tone - 1.5), images).clamp(0, 1)
