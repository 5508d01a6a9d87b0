"""The multiplicative LSTM (Krause et al., 2016) as a layer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.models.mlstm import cuda_recurrence, recurrence
from lightning_lm.models.mlstm.graphs import Graphs
from lightning_lm.models.mlstm.recurrence import Cell

State = tuple[Tensor, Tensor]  # h and c, each [layers, B, H]
MATRICES = ("w_ih", "w_hh", "w_mih", "w_mhh")


class _Weights(nn.Module):
    """m = (w_mih x) * (w_mhh h);  z = w_ih x + w_hh m + bias. With weight norm, row r has length gain[r]."""

    def __init__(self, input_size: int, hidden_size: int, weight_norm: bool) -> None:
        super().__init__()
        self.w_ih = nn.Parameter(torch.empty(4 * hidden_size, input_size))
        self.w_hh = nn.Parameter(torch.empty(4 * hidden_size, hidden_size))
        self.w_mih = nn.Parameter(torch.empty(hidden_size, input_size))
        self.w_mhh = nn.Parameter(torch.empty(hidden_size, hidden_size))
        self.bias = nn.Parameter(torch.empty(4 * hidden_size))
        rows = {name: len(getattr(self, name)) for name in MATRICES if weight_norm}
        self.gain = nn.ParameterDict({name: nn.Parameter(torch.empty(n)) for name, n in rows.items()})

    @torch.no_grad()
    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(len(self.w_mhh))
        for parameter in self.parameters(recurse=False):
            parameter.uniform_(-bound, bound)
        for name, gain in self.gain.items():
            gain.copy_(getattr(self, name).norm(dim=1))

    def matrix(self, name: str) -> Tensor:
        weight = getattr(self, name)
        if name not in self.gain:
            return weight
        return (weight * self.scale(name)[:, None]).to(weight.dtype)

    def scale(self, name: str) -> Tensor:
        weight = getattr(self, name)
        if name not in self.gain:
            return weight.new_ones(len(weight))
        wide = torch.promote_types(weight.dtype, torch.float32)  # a norm must not be summed in half
        return self.gain[name] / torch.linalg.vector_norm(weight, dim=1, dtype=wide)

    def factored(self, name: str) -> tuple[Tensor, Tensor | None]:
        """A matrix and a scale for each row. Only training needs them apart, to save memory."""
        if name not in self.gain or not torch.is_grad_enabled():
            return self.matrix(name), None
        return getattr(self, name), self.scale(name)


class MLSTM(nn.Module):
    """A stack of mLSTM layers, called like `nn.LSTM`: `output, (h, c) = layer(input, (h, c))`.

    `input` is [T, B, E], [T, E] or a `PackedSequence`. `reset` has the shape of `input` without E, and zeroes
    a sequence's state just before each marked step. `dropout` acts between layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        weight_norm: bool = True,
    ) -> None:
        super().__init__()
        check_at_least(1, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        if not (isinstance(dropout, int | float) and 0 <= dropout < 1):
            raise UserError(f"dropout must be at least 0 and below 1, not {dropout!r}.")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout = batch_first, dropout
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers: Any = nn.ModuleList(_Weights(size, hidden_size, weight_norm) for size in sizes)
        self.graphs = Graphs()
        self.reset_parameters()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "graphs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "graphs": Graphs()})

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Weights that leave a GPU leave no graphs behind on it."""
        self.graphs.replayed.clear()
        return super()._apply(*arguments, **options)

    def reset_parameters(self) -> None:
        for layer in self.layers:
            layer.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"

    def forward(self, input: Any, hx: State | None = None, reset: Tensor | None = None) -> tuple[Any, State]:
        dtype = self.layers[0].bias.dtype
        if isinstance(input, PackedSequence):
            if reset is not None:
                raise UserError("reset does not apply to a PackedSequence.")
            hx = hx and _reordered(hx, input.sorted_indices)
            hs, _, state = self.bind()(input.data, tuple(input.batch_sizes.tolist()), hx)
            h, c = _reordered(state, input.unsorted_indices)
            return PackedSequence(hs[-1].to(dtype), *input[1:]), (h.to(dtype), c.to(dtype))
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size or not input.numel():
            raise UserError(f"MLSTM takes [steps, batch, {self.input_size}], not {list(input.shape)}.")
        if reset is not None and reset.shape != input.shape[:-1]:
            raise UserError(f"reset must be {list(input.shape[:-1])}, not {list(reset.shape)}.")
        swapped, single = self.batch_first and input.ndim == 3, input.ndim == 2
        if swapped:
            input, reset = input.transpose(0, 1), None if reset is None else reset.t()
        if single and hx:
            hx = (hx[0].unsqueeze(1), hx[1].unsqueeze(1))
        sizes = (1 if single else input.shape[1],) * len(input)
        hs, _, (h, c) = self.bind()(input.reshape(-1, self.input_size), sizes, hx, reset)
        output = hs[-1].view(*input.shape[:-1], -1).to(dtype)
        h, c = (h.squeeze(1), c.squeeze(1)) if single else (h, c)
        return output.transpose(0, 1) if swapped else output, (h.to(dtype), c.to(dtype))

    def bind(self, embedding: Tensor | None = None) -> "Bound":
        """Apply weight norm once, for any number of windows. With an `embedding`, their inputs are ids."""
        return Bound(self, embedding)


class Bound:
    """An `MLSTM` with its weights ready to run."""

    def __init__(self, stack: MLSTM, embedding: Tensor | None) -> None:
        self.stack = stack
        self.inward = [(layer.matrix("w_ih"), layer.matrix("w_mih")) for layer in stack.layers]
        self.recurrent = [(*layer.factored("w_hh"), *layer.factored("w_mhh")) for layer in stack.layers]
        self.first = None if embedding is None else self._cell(0, embedding)

    def _cell(self, layer: int, inputs: Tensor) -> Cell:
        (w_ih, w_mih), bias = self.inward[layer], self.stack.layers[layer].bias
        inputs = inputs.to(bias.dtype) if layer else inputs
        return Cell(F.linear(inputs, w_ih, bias), F.linear(inputs, w_mih), *self.recurrent[layer])

    def _recurrence(self, device: torch.device) -> Callable[..., tuple[Any, ...]]:
        recur: Callable[..., tuple[Any, ...]] = recurrence.recur
        if device.type == "cuda":
            recur = partial(cuda_recurrence.recur, graphs=self.stack.graphs)
        return torch.compiler.disable(recur) if torch.compiler.is_compiling() else recur

    def __call__(
        self,
        inputs: Tensor,
        sizes: tuple[int, ...],
        state: State | None,
        reset: Tensor | None = None,
        traced: str = "h",
    ) -> tuple[list[Tensor], list[Tensor], State]:
        """Each layer's h and `traced` state ("h" or "c") at all N packed rows; and the final states."""
        stack, device, weight = self.stack, inputs.device, self.inward[0][0]
        shape = (stack.num_layers, sizes[0], stack.hidden_size)
        h, c = state or (weight.new_zeros(shape),) * 2
        if h.shape != shape or c.shape != shape:
            raise UserError(f"The states must be {list(shape)}, not {list(h.shape)} and {list(c.shape)}.")
        autocast = torch.is_autocast_enabled(device.type) and weight.dtype != torch.float64
        dtype = torch.get_autocast_dtype(device.type) if autocast else weight.dtype
        reset = None if reset is None else reset.reshape(-1)
        recur = self._recurrence(device)
        layers: list[tuple[Tensor, ...]] = []
        for layer in range(stack.num_layers):
            if layer:
                inputs = F.dropout(layers[-1][0], stack.dropout, stack.training)
            if self.first is not None and not layer:
                cell, index = self.first, inputs
            else:
                cell, index = self._cell(layer, inputs), torch.arange(len(inputs), device=device)
            layers.append(recur(cell, index, sizes, (h[layer], c[layer]), reset, dtype, traced == "c"))
        hs, cs, finals = map(list, zip(*layers, strict=True))
        final = torch.stack(finals, 1)
        return hs, cs if traced == "c" else hs, (final[0], final[1])


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else (state[0][:, order], state[1][:, order])
