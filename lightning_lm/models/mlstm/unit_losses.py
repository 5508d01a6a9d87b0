"""The losses that give an mLSTM classifier a unit to draw and to steer by. N is the bytes of a batch."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.core.transfers import upload
from lightning_lm.models.mlstm.network import ClassifierNetwork, pool

#: The unit is taught on texts of up to this many bytes, or it would learn to hold its first verdict.
LONGEST_TAUGHT = 300
#: The unit's cell for a text that is surely positive, and at the start of a hinted one.
FULL_CELL, HINT = 1.5, 4.0
#: What is left after one byte of a hint, and of the weight of the bytes ahead.
HINT_DECAY, AHEAD_DECAY = 0.99, 0.9
#: How far a hint favours the bytes that lead its way.
TILT = 2.5


class UnitLosses(NamedTuple):
    logits: Tensor  # [B, classes]
    unit_error: Tensor
    next_byte: Tensor


def unit_losses(
    network: ClassifierNetwork, inputs: dict[str, Tensor], polarity: Tensor, unit: int, hints: float
) -> UnitLosses:
    """One pass over the texts. `polarity` [B] is each one's side, from -1 to 1.

    At every byte the unit is regressed on the polarity of the whole text. Its best guess is then the polarity
    that is expected from the text so far, which moves as soon as a word can be recognized.

    In the share `hints` of the texts, the unit's cell starts far out on a random side. There a byte counts
    for more in the next-byte loss if the polarity is about to move to that side. The side can be known only
    from the unit, so holding the unit steers the model, and the classes learn to ignore it.
    """
    values, lengths = inputs["bytes"], inputs["lengths"].clamp(min=1)
    lengths, order = lengths.sort(descending=True)
    values, polarity, device = values[order], polarity[order], values.device
    positions = torch.arange(values.shape[1], device=device)[:, None]
    live = positions < lengths  # [T, B]
    live_on_host = live.cpu()  # the one wait for a GPU
    steps, rows = upload(live_on_host.nonzero().t().contiguous(), device)

    sides = torch.randn(len(values), device=device).sign() * (torch.rand(len(values), device=device) < hints)
    hint = HINT * sides * HINT_DECAY**positions  # [T, B]
    h, c = torch.zeros(2, network.rnn.num_layers, len(values), network.rnn.hidden_size, device=device)
    c[-1, :, unit] = hint[0]
    bound, sizes = network.bind(), tuple(live_on_host.sum(1).tolist())
    hs, cs, (h, c) = bound(network.inputs(bound, values[rows, steps]), sizes, (h, c), traced="c")

    wanted = (hint + FULL_CELL * polarity)[steps, rows]
    cell = cs[-1][:, unit]
    errors = (cell - wanted).square() / FULL_CELL**2 + (hs[-1][:, unit] - wanted.tanh()).square()
    unit_error = (errors * (lengths <= LONGEST_TAUGHT)[rows]).mean() / 2

    so_far = torch.zeros_like(hint).index_put((steps, rows), cell.detach() - hint[steps, rows])
    weights = (TILT * hint.tanh() * _coming_change(so_far, live)).clamp(-3, 3).exp()
    weights = (weights * (positions + 1 < lengths))[steps, rows]
    following = network.ids(values.roll(-1, dims=1)[rows, steps])
    nats = F.cross_entropy(network.decode(hs[-1]).float(), following, reduction="none")
    next_byte = (nats * weights).sum() / weights.sum().clamp(min=1)

    features = []
    for name in network.feature_options["pooling"]:
        pooled = h[-1] if name == "last" else pool(name, torch.zeros_like(h[-1]), rows, hs[-1], started=False)
        features.append(pooled / lengths[:, None] if name == "mean" else pooled)
    return UnitLosses(network.logits(torch.cat(features, 1)[order.argsort()], inputs), unit_error, next_byte)


def _coming_change(values: Tensor, live: Tensor) -> Tensor:
    """The sum of each text's changes after each step [T, B], the nearest counting most."""
    changes = values.diff(dim=0) * live[1:]
    coming = torch.zeros_like(values)
    for step in reversed(range(len(changes))):
        coming[step] = changes[step] + AHEAD_DECAY * coming[step + 1]
    return coming
