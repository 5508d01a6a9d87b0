"""The mLSTM as it is usually written: four linear products a step, under autograd.

It shares the tuned network's weights, and applies weight norm once a window as that does.
"""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.models.mlstm.layer import MATRICES
from lightning_lm.models.mlstm.network import ByteNetwork

Cell = Callable[..., tuple[Tensor, Tensor]]


def cell(x: Tensor, h: Tensor, c: Tensor, bias: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    w_ih, w_hh, w_mih, w_mhh = weights
    m = F.linear(x, w_mih) * F.linear(h, w_mhh)
    i, f, g, o = (F.linear(x, w_ih, bias) + F.linear(m, w_hh)).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _steps(network: ByteNetwork, values: Tensor, cell: Cell = cell) -> Iterator[tuple[Tensor, Tensor]]:
    layer, kind = network.rnn.layers[0], values.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
    weights = [each.to(dtype) for each in (layer.bias, *map(layer.matrix, MATRICES))]
    h, c = (layer.bias.new_zeros(values.shape[1], network.rnn.hidden_size) for _ in range(2))
    for x in network.embedding(values.long()):
        h, c = cell(x, h, c, *weights)
        yield h, c


def logits(network: ByteNetwork, values: Tensor, cell: Cell = cell) -> Tensor:
    """[T, B] bytes to [T, B, V]."""
    return network.decoder(torch.stack([h for h, _ in _steps(network, values, cell)]))


@torch.no_grad()
def final_cells(network: ByteNetwork, values: Tensor, lengths: Tensor) -> Tensor:
    """The last c of each row of a right-padded batch [B, T]."""
    final = network.decoder.weight.new_zeros(len(values), network.rnn.hidden_size)
    for step, (_, c) in enumerate(_steps(network, values.t())):
        final = torch.where((lengths == step + 1).unsqueeze(1), c, final)
    return final
