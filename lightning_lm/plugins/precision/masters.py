"""fp16 weights with fp32 master copies."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized
from torch.optim import Optimizer

from lightning_lm.errors import UserError
from lightning_lm.torch_internals import is_sharded


class MasterWeights:
    """Halves a module's weight matrices in place, and keeps their fp32 values until `restore`.

    Optimizers go on holding the module's own parameters, and see the masters only while they step or load.
    So zeroing, clipping, toggling and adding parameter groups need no translation.
    """

    def __init__(self, module: nn.Module) -> None:
        _refuse_shards(module.parameters())
        self._masters: dict[Tensor, Tensor] = {}
        self._hooks = ExitStack()
        for param in _worth_halving(module):
            self._masters[param] = param.detach()
            param.grad = None
            param.data = param.data.half()

    def attach(self, optimizer: Optimizer) -> None:
        """Keep the optimizer's state in fp32: torch would make it, and load it, in the weights' dtype."""
        _refuse_shards(param for group in optimizer.param_groups for param in group["params"])
        if hasattr(optimizer, "consolidate_state_dict"):
            raise UserError(
                f"Mode 'fp16_master' cannot work with {type(optimizer).__name__}. Use mode 'fp16'."
            )
        for param in self._masters.keys() & optimizer.state.keys():
            for key, value in optimizer.state[param].items():
                if isinstance(value, Tensor) and value.dtype == torch.float16:
                    optimizer.state[param][key] = value.float()
        loading = ExitStack()
        self._hooks.enter_context(
            optimizer.register_load_state_dict_pre_hook(
                lambda *_: loading.enter_context(self.lent_to(optimizer))
            )
        )
        self._hooks.enter_context(optimizer.register_load_state_dict_post_hook(lambda _: loading.close()))

    def broadcast(self, device: torch.device) -> None:
        """Take rank 0's masters, as DDP took its weights."""
        for param, master in self._masters.items():
            shared = master.to(device).contiguous()
            dist.broadcast(shared, src=0)
            self._masters[param] = master.copy_(shared)

    @contextmanager
    def lent_to(self, optimizer: Optimizer) -> Iterator[None]:
        """Put the masters, with the weights' gradients, in the weights' place. Then round them back."""
        params = [param for group in optimizer.param_groups for param in group["params"]]
        masters = {param: self._current(param) for param in params if param in self._masters}
        for param, master in masters.items():
            master.grad = None if param.grad is None else param.grad.float()
        _substitute(optimizer, masters)
        try:
            yield
        finally:
            _substitute(optimizer, {master: param for param, master in masters.items()})
            with torch.no_grad():
                for param, master in masters.items():
                    if master.grad is not None:
                        param.copy_(master)
                        master.grad = None

    def state_dict(self, module: nn.Module) -> dict[str, Any]:
        """It leaves the masters alone, as the weights may be on loan from an average."""
        state = module.state_dict(keep_vars=True)
        for key, value in state.items():
            if isinstance(value, Tensor):
                state[key] = (
                    self._current(value, in_place=False) if value in self._masters else value
                ).detach()
        return state

    def restore(self) -> None:
        self._hooks.close()
        for param in self._masters:
            param.grad = None
            param.data = self._current(param)

    @torch.no_grad()
    def _current(self, param: Tensor, in_place: bool = True) -> Tensor:
        """The master, on the weight's device, after taking over edits to the weight (clamping, pruning)."""
        master = self._masters[param] = self._masters[param].to(param.device)
        return torch.where(master.to(param.dtype) == param, master, param, out=master if in_place else None)


def _refuse_shards(params: Iterable[Tensor]) -> None:
    if any(map(is_sharded, params)):
        raise UserError(
            "Mode 'fp16_master' cannot work with sharded weights, whose fp32 shards are master copies "
            "already. Use mode 'fp16'."
        )


def _worth_halving(module: nn.Module) -> list[Tensor]:
    """Matrices and kernels. Vectors and norms are small, and some of their operators insist on fp32."""
    chosen: dict[Tensor, None] = {}
    kept = weights_that_need_fp32(module)
    for layer in module.modules():
        if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
            kept.update(layer.parameters(recurse=False))
        for param in layer.parameters(recurse=False):
            # cuDNN keeps all of a recurrent layer's weights in one buffer.
            if param.dtype == torch.float32 and (param.ndim >= 2 or isinstance(layer, nn.RNNBase)):
                chosen[param] = None
    return [param for param in chosen if param not in kept]


def weights_that_need_fp32(module: nn.Module) -> set[Tensor]:
    """Batch norm, spectral norm and their like combine a weight with fp32 buffers, outside autocast."""
    kept: set[Tensor] = set()  # a tied weight stays fp32 if any of its layers needs that
    for layer in module.modules():
        has_buffers = any(buffer.is_floating_point() for buffer in layer.buffers(recurse=False))
        if isinstance(layer, ParametrizationList):
            kept.update(layer.parameters())
        elif has_buffers or is_parametrized(layer) or getattr(layer, "sparse", False) is True:
            kept.update(layer.parameters(recurse=False))
    return kept


def _substitute(optimizer: Optimizer, replacements: dict[Tensor, Tensor]) -> None:
    for group in optimizer.param_groups:
        group["params"][:] = [replacements.get(param, param) for param in group["params"]]
    for old, new in replacements.items():
        if old in optimizer.state:
            optimizer.state[new] = optimizer.state.pop(old)
