"""A module under FSDP, which can be made an ordinary one again, for a while or for good."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from lightning_lm.errors import UserError
from lightning_lm.plugins.sharded.blocks import find_blocks
from lightning_lm.torch_internals import is_sharded, is_view, local_shard, suspend_fsdp


class _Root(nn.Module):
    """FSDP gathers the weights outside any block when this is called. The module itself keeps its class."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, step: Callable[[], Any]) -> Any:
        return step()


class Sharding:
    """Shards a module in place, but for the parts that it has sharded itself. All ranks call every method."""

    def __init__(self, module: nn.Module, device: torch.device, blocks: list[str] | None) -> None:
        _check(module)
        self._module, self._device = module, device
        self._before = {name: (param.shape, param.dtype) for name, param in module.named_parameters()}
        self._shards: dict[nn.Parameter, nn.Parameter] = {}  # of the whole weights that are in the module
        self._resume_fsdp: Callable[[], None] | None = None
        for param in module.parameters():
            if not is_sharded(param):
                param.grad = None
                param.data = torch.atleast_1d(self._of_first_rank(param.data))  # FSDP takes no scalar
        self._sync_buffers()
        meshes = [param.device_mesh for param in module.parameters() if isinstance(param, DTensor)]
        mesh = meshes[0] if meshes else init_device_mesh(device.type, (dist.get_world_size(),))
        self._root = _Root(module)
        parts = [*([] if meshes else find_blocks(module, blocks)), self._root]
        self._hooks = [part.register_forward_hook(_without_views) for part in parts]
        for part in parts:
            fully_shard(part, mesh=mesh)

    def _of_first_rank(self, tensor: Tensor) -> Tensor:
        shared = tensor.to(self._device).contiguous()
        dist.broadcast(shared, src=0)
        return shared.to(tensor.device)

    def _sync_buffers(self) -> None:
        for buffer in self._module.buffers():
            buffer.data.copy_(self._of_first_rank(buffer.data))

    def run(self, step: Callable[[], Any]) -> Any:
        """Call `step`, which may use the module's parts in any way."""
        return self._root(step)

    @torch.no_grad()
    def gather(self, device: torch.device | None = None) -> None:
        """Make the module an ordinary one, with all the weights and the first rank's buffers."""
        self._reshard()
        self._sync_buffers()
        whole: dict[nn.Parameter, nn.Parameter] = {}
        for name, param in self._module.named_parameters():
            if isinstance(param, DTensor):
                values = param.full_tensor().to(device).reshape(self._before[name][0])
                whole[param] = nn.Parameter(values, param.requires_grad)
        self._swap(whole)

    def _swap(self, whole: dict[nn.Parameter, nn.Parameter]) -> None:
        self._resume_fsdp = suspend_fsdp(self._module)
        _replace_parameters(self._module, whole)
        self._shards = {values: shard for shard, values in whole.items()}

    @torch.no_grad()
    def scatter(self) -> None:
        """Undo `gather`, and keep any edit to the weights. It needs no other rank."""
        for values, shard in self._shards.items():
            local_shard(shard).copy_(local_shard(cut_like(values.detach(), shard)))
        _replace_parameters(self._module, self._shards)
        if self._resume_fsdp is not None:
            self._resume_fsdp()
        self._shards, self._resume_fsdp = {}, None

    @contextmanager
    def gathered(self) -> Iterator[None]:
        if self._shards:
            yield
            return
        self.gather()
        yield
        self.scatter()

    @contextmanager
    def scattered(self) -> Iterator[None]:
        """For a checkpoint, which may be asked for in a validation."""
        whole = {shard: values for values, shard in self._shards.items()}
        self.scatter()
        self._reshard()
        yield
        if whole:
            self._swap(whole)

    def _reshard(self) -> None:
        """Free the weights that a forward pass with no backward pass has left gathered."""
        for part in self._root.modules():
            if isinstance(part, FSDPModule):
                part.reshard()

    def remove(self) -> None:
        """Leave an ordinary module on the CPU, with the dtypes that it came with."""
        self.scatter()
        self._reshard()
        self._module.zero_grad()
        self.gather(torch.device("cpu"))
        for hook in self._hooks:
            hook.remove()
        for name, param in self._module.named_parameters():
            param.data = param.data.to(self._before[name][1])


def _without_views(part: nn.Module, inputs: Any, output: Any) -> Any:
    """An in-place operation on a view, as in `ReLU(inplace=True)`, would drop FSDP's backward hook."""
    if type(output) is tuple:
        return tuple(_without_views(part, inputs, each) for each in output)
    return (
        output.clone() if isinstance(output, Tensor) and output.requires_grad and is_view(output) else output
    )


def cut_like(value: Any, like: Any) -> Any:
    """This rank's shard of a whole tensor, if it has the shape of a sharded one."""
    if not (is_sharded(like) and isinstance(value, Tensor) and torch.atleast_1d(value).shape == like.shape):
        return value
    return distribute_tensor(value.reshape(like.shape), like.device_mesh, like.placements, src_data_rank=None)


def _replace_parameters(module: nn.Module, replacements: dict[nn.Parameter, nn.Parameter]) -> None:
    for part in module.modules():
        for name, param in list(part.named_parameters(recurse=False, remove_duplicate=False)):
            if param in replacements:
                setattr(part, name, replacements[param])


def _check(module: nn.Module) -> None:
    for name, part in module.named_modules():
        if getattr(part, "sparse", False) is True:
            raise UserError(
                f"FSDP cannot shard the sparse gradients of {name}. Set sparse=False, or use DDP."
            )
    for name, param in module.named_parameters():
        if param.is_meta:
            raise UserError(
                f"{name} is on the meta device. Call to_empty and initialize it in configure_model."
            )
        if isinstance(param, DTensor) and param.device_mesh.ndim > 1:
            raise UserError(
                f"{name} is on a mesh of several dimensions. Use Lightning's ModelParallelStrategy."
            )
