"""Weights that are held in bf16 alone."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from lightning_lm.errors import UserError
from lightning_lm.plugins.precision.masters import weights_that_need_fp32
from lightning_lm.torch_internals import convert_tensors, is_sharded

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class BFloat16Weights:
    """Casts a module's parameters in place, until `restore`. Buffers keep their dtype."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._hooks = module, ExitStack()
        kept = weights_that_need_fp32(module)
        # By name, as sharding replaces the tensors.
        self._names = {n for n, p in module.named_parameters() if p.dtype == torch.float32 and p not in kept}
        self._convert(torch.bfloat16)
        for layer in module.modules():
            if isinstance(layer, _NORMS) and layer.weight is not None:
                self._hooks.enter_context(layer.register_forward_pre_hook(_match_weight))

    def restore(self) -> None:
        """FSDP fixes a weight's dtype at the first forward pass, so a sharded module stays as it is."""
        if not any(map(is_sharded, self._module.parameters())):
            self._hooks.close()
            self._convert(torch.float32)

    def _convert(self, dtype: torch.dtype) -> None:
        chosen = {param for name, param in self._module.named_parameters() if name in self._names}
        for param in chosen:
            param.grad = None
        convert_tensors(self._module, lambda tensor: tensor.to(dtype) if tensor in chosen else tensor)


def check_shards(module: nn.Module) -> None:
    for name, param in module.named_parameters():
        if is_sharded(param) and param.requires_grad and param.dtype != torch.bfloat16:
            raise UserError(
                f"Mode 'bf16_true' cannot shard this module: FSDP needs weights of one dtype, and {name} "
                "must stay in fp32, as in a batch norm or a parametrized layer. Use mode 'bf16'."
            )


def _match_weight(layer: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """On the CPU, autocast leaves norms alone, and they refuse an fp32 input to bf16 weights."""
    return tuple(x.to(layer.weight.dtype) if x.is_cpu else x for x in args)
