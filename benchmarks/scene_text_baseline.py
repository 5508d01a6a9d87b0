"""CRNN and TRBA in plain eager PyTorch, doing the work that the original program does, under its key names.

So: separate batch norms, the full TPS product, and a decoder that projects its
keys at each of its 26 steps.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

STEPS = 26
POINTS = 20


def _holder(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def _conv(a: int, b: int) -> nn.Conv2d:
    return nn.Conv2d(a, b, 3, padding=1, bias=False)


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def _vgg(c: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, c // 8, 3, padding=1), _relu(), nn.MaxPool2d(2)),
        *(nn.Conv2d(c // 8, c // 4, 3, padding=1), _relu(), nn.MaxPool2d(2)),
        *(nn.Conv2d(c // 4, c // 2, 3, padding=1), _relu()),
        *(nn.Conv2d(c // 2, c // 2, 3, padding=1), _relu(), nn.MaxPool2d((2, 1))),
        *(_conv(c // 2, c), nn.BatchNorm2d(c), _relu()),
        *(_conv(c, c), nn.BatchNorm2d(c), _relu(), nn.MaxPool2d((2, 1))),
        *(nn.Conv2d(c, c, 2), _relu()),
    )


class _Block(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.conv1, self.bn1, self.conv2, self.bn2 = (
            _conv(a, b),
            nn.BatchNorm2d(b),
            _conv(b, b),
            nn.BatchNorm2d(b),
        )
        self.downsample = nn.Sequential(
            *([nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b)] if a != b else [])
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def _resnet(c: int) -> nn.Sequential:
    parts: dict[str, nn.Module] = {}

    def unit(name: str, conv: nn.Conv2d, pool: nn.Module | None = None) -> None:
        parts.update(
            {f"conv{name}": conv, f"bn{name}": nn.BatchNorm2d(conv.out_channels), f"relu{name}": _relu()}
        )
        parts[f"pool{name}"] = pool or nn.Identity()

    def layer(number: int, a: int, b: int, blocks: int) -> None:
        parts[f"layer{number}"] = nn.Sequential(_Block(a, b), *(_Block(b, b) for _ in range(blocks - 1)))

    unit("0_1", _conv(1, c // 16))
    unit("0_2", _conv(c // 16, c // 8), nn.MaxPool2d(2))
    layer(1, c // 8, c // 4, 1)
    unit("1", _conv(c // 4, c // 4), nn.MaxPool2d(2))
    layer(2, c // 4, c // 2, 2)
    unit("2", _conv(c // 2, c // 2), nn.MaxPool2d(2, (2, 1), (0, 1)))
    layer(3, c // 2, c, 5)
    unit("3", _conv(c, c))
    layer(4, c, c, 3)
    unit("4_1", nn.Conv2d(c, c, 2, (2, 1), (0, 1), bias=False))
    unit("4_2", nn.Conv2d(c, c, 2, bias=False))
    return _holder(**parts)


class _Spline(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for a, b in ((1, 64), (64, 128), (128, 256), (256, 512)):
            layers += [_conv(a, b), nn.BatchNorm2d(b), _relu(), nn.MaxPool2d(2)]
        self.LocalizationNetwork = _holder(
            conv=nn.Sequential(*layers[:-1], nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            localization_fc1=nn.Sequential(nn.Linear(512, 256), _relu()),
            localization_fc2=nn.Linear(256, 2 * POINTS),
        )
        x = np.linspace(-1, 1, POINTS // 2)
        anchors = np.array([(across, down) for down in (-1, 1) for across in x])
        pixels = np.array(
            [((2 * c + 1) / 100 - 1, (2 * r + 1) / 32 - 1) for r in range(32) for c in range(100)]
        )

        def rows(at: np.ndarray, epsilon: float) -> np.ndarray:
            r = np.linalg.norm(at[:, None] - anchors, axis=2)
            return np.hstack([np.ones((len(at), 1)), at, r**2 * np.log(r + epsilon)])

        tail = np.hstack([np.zeros((3, 3)), np.vstack([anchors.T, np.ones(POINTS)])])
        self.GridGenerator = nn.Module()
        inverse = np.linalg.inv(np.vstack([rows(anchors, 1e-30), tail]))
        self.GridGenerator.register_buffer("inv_delta_C", torch.tensor(inverse).float())
        self.GridGenerator.register_buffer("P_hat", torch.tensor(rows(pixels, 1e-6)).float())

    def forward(self, images: Tensor) -> Tensor:
        points = F.pad(self.LocalizationNetwork(images).view(-1, POINTS, 2), (0, 0, 0, 3))
        inverse, pixels = (buffer.repeat(len(images), 1, 1) for buffer in self.GridGenerator.buffers())
        grid = pixels.bmm(inverse.bmm(points)).view(-1, 32, 100, 2)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=True)


class _Recurrent(nn.Module):
    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(features, hidden, bidirectional=True, batch_first=True)
        self.linear = nn.Linear(2 * hidden, hidden)

    def forward(self, frames: Tensor) -> Tensor:
        return self.linear(self.rnn(frames)[0])


class _Decoder(nn.Module):
    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__()
        self.attention_cell = nn.ModuleDict(
            {
                "i2h": nn.Linear(hidden, hidden, bias=False),
                "h2h": nn.Linear(hidden, hidden),
                "score": nn.Linear(hidden, 1, bias=False),
                "rnn": nn.LSTMCell(hidden + classes, hidden),
            }
        )
        self.generator = nn.Linear(hidden, classes)

    def forward(self, frames: Tensor, tokens: Tensor | None) -> Tensor:
        cell, state = self.attention_cell, (torch.zeros_like(frames[:, 0]),) * 2
        token, outputs = torch.zeros(len(frames), dtype=torch.long), []
        for step in range(STEPS):
            weights = cell["score"](torch.tanh(cell["i2h"](frames) + cell["h2h"](state[0])[:, None])).softmax(
                1
            )
            fed = F.one_hot(token if tokens is None else tokens[:, step], self.generator.out_features)
            state = cell["rnn"](torch.cat([weights.transpose(1, 2).bmm(frames)[:, 0], fed], 1), state)
            outputs.append(self.generator(state[0]) if tokens is None else state[0])
            if tokens is None:
                token = outputs[-1].argmax(1)
        return torch.stack(outputs, 1) if tokens is None else self.generator(torch.stack(outputs, 1))


def pixels(images: Sequence[Image.Image]) -> np.ndarray:
    grey = [np.asarray(image.convert("L").resize((100, 32), Image.Resampling.BICUBIC)) for image in images]
    return np.stack(grey, dtype=np.float32)[:, None] / 127.5 - 1


class Baseline(nn.Module):
    """None-VGG-BiLSTM-CTC, or with `trba` TPS-ResNet-BiLSTM-Attn."""

    def __init__(self, charset: str, *, trba: bool, channels: int = 512, hidden: int = 256) -> None:
        super().__init__()
        self.charset, self.trba = charset, trba
        self.Transformation = _Spline() if trba else nn.Identity()
        self.FeatureExtraction = _holder(ConvNet=(_resnet if trba else _vgg)(channels))
        self.SequenceModeling = nn.Sequential(_Recurrent(channels, hidden), _Recurrent(hidden, hidden))
        self.Prediction = _Decoder(hidden, len(charset) + 2) if trba else nn.Linear(hidden, len(charset) + 1)

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> Tensor:
        maps = self.FeatureExtraction(self.Transformation(images))
        frames = self.SequenceModeling(maps.mean(2).transpose(1, 2)).contiguous()
        return self.Prediction(frames, tokens) if self.trba else self.Prediction(frames)

    @torch.no_grad()
    def read(self, images: Sequence[Image.Image], engine: Any) -> list[tuple[str, float]]:
        """`engine` runs this model's ONNX export."""
        best, classes = torch.from_numpy(engine({"images": pixels(images)})).softmax(2).max(2)
        results = []
        for row, chances in zip(classes.tolist(), best, strict=True):
            if self.trba:
                row = row[: row.index(1)] if 1 in row else row
                text = "".join(self.charset[k - 2] for k in row if k)
            else:
                text = "".join(
                    self.charset[k - 1] for k, last in zip(row, [0, *row], strict=False) if k and k != last
                )
            results.append((text, float(chances[: len(row)].prod())))
        return results

    def loss(self, images: Tensor, texts: Sequence[str]) -> Tensor:
        rows = [[self.charset.index(c) + 1 + self.trba for c in text] for text in texts]
        if self.trba:
            tokens = torch.tensor([[0, *row, 1] + [0] * (STEPS - 1 - len(row)) for row in rows])
            return F.cross_entropy(
                self(images, tokens).flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0
            )
        scores = self(images).log_softmax(2).transpose(0, 1)
        targets = torch.tensor([k for row in rows for k in row])
        frames, lengths = torch.full((len(rows),), len(scores)), torch.tensor([len(row) for row in rows])
        return F.ctc_loss(scores, targets, frames, lengths, zero_infinity=True)
