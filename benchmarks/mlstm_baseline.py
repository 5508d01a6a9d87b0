"""The mLSTM as it is usually written: four linear products a step, under autograd.

It shares the tuned network's weights, and applies weight norm once a window as that does.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.models.mlstm.layer import MATRICES
from lightning_lm.models.mlstm.network import ByteNetwork


def _steps(network: ByteNetwork, values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    layer = network.rnn.layers[0]
    w_ih, w_hh, w_mih, w_mhh = (layer.matrix(name) for name in MATRICES)
    h = c = w_hh.new_zeros(values.shape[1], len(w_mhh))
    for x in network.embedding(values.long()):
        m = F.linear(x, w_mih) * F.linear(h, w_mhh)
        i, f, g, o = (F.linear(x, w_ih, layer.bias) + F.linear(m, w_hh)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        yield h, c


def logits(network: ByteNetwork, values: Tensor) -> Tensor:
    """[T, B] bytes to [T, B, V]."""
    return network.decoder(torch.stack([h for h, _ in _steps(network, values)]))


@torch.no_grad()
def final_cells(network: ByteNetwork, values: Tensor, lengths: Tensor) -> Tensor:
    """The last c of each row of a right-padded batch [B, T]."""
    final = network.decoder.weight.new_zeros(len(values), network.rnn.hidden_size)
    for step, (_, c) in enumerate(_steps(network, values.t())):
        final = torch.where((lengths == step + 1).unsqueeze(1), c, final)
    return final
