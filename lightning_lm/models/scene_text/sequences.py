"""Stage 3: frames [batch, frames, features] to frames that know their neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.tasks.pictures.layers import initialise


class BiLSTM(nn.Module):
    """Two bidirectional LSTMs, each followed by a projection to `hidden_size`."""

    def __init__(self, features: int, hidden_size: int) -> None:
        super().__init__()
        sizes = (features, hidden_size)
        self.lstms = nn.ModuleList(
            nn.LSTM(n, hidden_size, batch_first=True, bidirectional=True) for n in sizes
        )
        self.projections = nn.ModuleList(nn.Linear(2 * hidden_size, hidden_size) for _ in sizes)
        initialise(self)

    def forward(self, frames: Tensor) -> Tensor:
        for lstm, projection in zip(self.lstms, self.projections, strict=True):
            frames = projection(lstm(frames)[0])
        return frames


class ResidualLSTM(nn.Module):
    """Not in the paper: one bidirectional LSTM whose output is added to its input.

    The direct path lets CTC find its alignment many times sooner than through `BiLSTM`.
    """

    def __init__(self, features: int, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, hidden_size, batch_first=True, bidirectional=True)
        self.projection = nn.Linear(2 * hidden_size, features)

    def forward(self, frames: Tensor) -> Tensor:
        return frames + self.projection(self.lstm(frames)[0])


class Mixer(nn.Module):
    """A convolution over three frames and an MLP, added to the input. It starts as the identity."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.neighbours = nn.Linear(3 * features, features)
        self.norm = nn.LayerNorm(features)
        self.up, self.down = nn.Linear(features, 3 * features), nn.Linear(3 * features, features)
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.down.bias)

    def forward(self, frames: Tensor) -> Tensor:
        padded = F.pad(frames, (0, 0, 1, 1))
        mixed = self.neighbours(torch.cat([padded[:, :-2], frames, padded[:, 2:]], 2))
        return frames + self.down(self.up(self.norm(mixed)).relu())


class MixerLSTM(ResidualLSTM):
    """`ResidualLSTM` between mixers. On a CPU their matrix products add capacity most cheaply."""

    def __init__(self, features: int, hidden_size: int) -> None:
        super().__init__(features, hidden_size)
        self.before = nn.Sequential(Mixer(features), Mixer(features))
        self.after = Mixer(features)

    def forward(self, frames: Tensor) -> Tensor:
        return self.after(super().forward(self.before(frames)))
