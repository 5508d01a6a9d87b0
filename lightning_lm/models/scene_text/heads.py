"""Stage 4: frames [batch, frames, features] to logits [batch, steps, classes], with a loss and a decoder.

A head's classes are its `reserved` tokens and then the characters. Outside the head, a label is a row of
character positions in the charset, padded with -1.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.models.scene_text import greedy
from lightning_lm.models.scene_text.greedy import Decoded
from lightning_lm.tasks.pictures.layers import initialise


class SceneTextHead(nn.Module):
    reserved: int
    class_rows: tuple[str, ...] = ()  # The parameters with one row per class, which follow a charset change.

    def forward(self, frames: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """`labels` are given in training. `bias` [classes] is added to the logits; -inf bars a class."""
        raise NotImplementedError

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, logits: Tensor) -> Decoded:
        """Each row's character positions, and the product of the probabilities of the choices made."""
        raise NotImplementedError

    def fits(self, label: Sequence[int], frames: int) -> bool:
        """Whether the head can emit this label at all."""
        return True


class CTCHead(SceneTextHead):
    """One class per frame; class 0 is the blank (Graves et al., 2006)."""

    reserved = 1
    class_rows = ("output.weight", "output.bias")

    def __init__(self, features: int, characters: int) -> None:
        super().__init__()
        self.output = nn.Linear(features, self.reserved + characters)

    def forward(self, frames: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        logits = self.output(frames)
        return logits if bias is None else logits + bias

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(2).transpose(0, 1)  # The recursion needs fp32.
        frames = torch.full((len(logits),), logits.shape[1])
        labels, lengths = labels + self.reserved, (labels >= 0).sum(1)
        if logits.device.type == "mps":  # which has no kernel for it
            return F.ctc_loss(log_probabilities.cpu(), labels.cpu(), frames, lengths.cpu()).to(logits.device)
        return F.ctc_loss(log_probabilities, labels, frames, lengths)

    def decode(self, logits: Tensor) -> Decoded:
        return greedy.collapse_ctc(*_likeliest(logits), self.reserved)

    def fits(self, label: Sequence[int], frames: int) -> bool:
        return (
            len(label) + sum(a == b for a, b in pairwise(label)) <= frames
        )  # A blank parts each equal pair.


class AttentionHead(SceneTextHead):
    """An LSTM that attends to the frames and emits one character a step, until its end token."""

    START, END = greedy.START, greedy.END
    reserved = 2
    class_rows = ("output.weight", "output.bias", "from_token.weight")

    def __init__(self, features: int, characters: int, hidden_size: int = 256, max_length: int = 25) -> None:
        super().__init__()
        classes = self.reserved + characters
        self.max_length = max_length
        self.stop_early = True
        self.key = nn.Linear(features, hidden_size, bias=False)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.score = nn.Linear(hidden_size, 1, bias=False)
        # The LSTM's gates, by source. A look-up stands for the product with a one-hot token.
        self.from_context = nn.Linear(features, 4 * hidden_size)
        self.from_token = nn.Embedding(classes, 4 * hidden_size)
        self.from_hidden = nn.Linear(hidden_size, 4 * hidden_size)
        self.output = nn.Linear(hidden_size, classes)
        initialise(self)
        for weight in (self.from_context.weight, self.from_token.weight):
            nn.init.normal_(weight, std=math.sqrt(2 / (features + classes)))

    def forward(self, frames: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        keys = self.key(frames)
        hidden = cell = torch.zeros_like(keys[:, 0])
        token = torch.zeros_like(keys[:, 0, 0], dtype=torch.long)
        steps = []
        if labels is not None:
            for fed in self.from_token(F.pad(self._tokens(labels), (1, 0), value=self.START)).unbind(1):
                hidden, cell = self._step(frames, keys, fed, hidden, cell)
                steps.append(hidden)
            return self.output(torch.stack(steps, 1))
        ended = token == self.END
        for _ in range(self.max_length + 1):
            hidden, cell = self._step(frames, keys, self.from_token(token), hidden, cell)
            steps.append(self.output(hidden) if bias is None else self.output(hidden) + bias)
            token = steps[-1].argmax(1)
            if self.stop_early and (ended := ended | (token == self.END)).all():
                break
        return torch.stack(steps, 1)

    def _step(
        self, frames: Tensor, keys: Tensor, fed: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights = self.score(torch.tanh(keys + self.query(hidden)[:, None])).softmax(1)  # [batch, frames, 1]
        context = (weights.transpose(1, 2) @ frames)[:, 0]
        i, f, g, o = (self.from_context(context) + self.from_hidden(hidden) + fed).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    def _tokens(self, labels: Tensor) -> Tensor:
        return torch.where(labels >= 0, labels + self.reserved, self.START)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = F.pad(self._tokens(labels), (0, 1)).scatter(1, (labels >= 0).sum(1, keepdim=True), self.END)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=self.START)

    def decode(self, logits: Tensor) -> Decoded:
        return greedy.until_end(*_likeliest(logits), self.reserved)

    def fits(self, label: Sequence[int], frames: int) -> bool:
        return len(label) <= self.max_length


def _likeliest(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    best, classes = logits.detach().float().log_softmax(2).max(2)
    return best.cpu().numpy(), classes.cpu().numpy()
