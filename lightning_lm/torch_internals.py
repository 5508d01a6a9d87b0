"""Every use of torch's private operators. Those that only some CPUs have are tried before their first use."""

import ctypes
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

log = logging.getLogger(__name__)

add_to_each = torch._foreach_add_
multiply_each = torch._foreach_mul_
copy_each = torch._foreach_copy_
check_and_unscale = torch._amp_foreach_non_finite_check_and_unscale_


@cache
def _openmp_parallel() -> Any:
    """The entry to torch's team of threads. Its build for Windows has another."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def on_torch_threads(calls: Sequence[Callable[[], None]]) -> None:
    """Run calls that free the GIL side by side, on the threads of torch's operators.

    Those spin for milliseconds after an operator, and would take the cores from threads of our own.
    """
    waiting, errors = iter(calls), []

    def work(_: object) -> None:
        try:
            for call in waiting:
                call()
        except BaseException as error:  # ctypes would swallow it, even Ctrl-C
            errors.append(error)

    if parallel := _openmp_parallel():
        team = torch.get_num_threads() if len(calls) > 1 else 1  # Any size between ends the other threads.
        parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(work), None, team, 0)
    else:
        with ThreadPoolExecutor(len(calls)) as pool:
            pool.map(work, calls)
    if errors:
        raise errors[0]


def local_shard(tensor: Tensor) -> Tensor:
    """This rank's part of a DTensor, or an ordinary tensor itself. Importing DTensor would take a second."""
    return getattr(tensor, "_local_tensor", tensor)


def is_sharded(tensor: Tensor) -> bool:
    return local_shard(tensor) is not tensor


def gathered(tensor: Tensor) -> Tensor:
    """A DTensor whole, for which every rank must call this, or an ordinary tensor itself."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def gathered_like(shard: Tensor, like: Any) -> Tensor:
    """The whole of which each rank has a `shard`, cut as `like` is."""
    if not is_sharded(like):
        return shard
    whole = {"shape": like.shape, "stride": like.stride()}
    return like.from_local(shard, like.device_mesh, like.placements, **whole).full_tensor()


def shard_like(tensor: Any, like: Any) -> Tensor:
    """This rank's part of `tensor`, cut as `like` is. An ordinary tensor must be the same on every rank."""
    if not is_sharded(like):
        return tensor
    if not is_sharded(tensor):
        tensor = like.from_local(tensor, like.device_mesh)
    if tensor.placements != like.placements:
        tensor = tensor.redistribute(placements=like.placements)
    return local_shard(tensor)


def layout_of(tensor: Tensor) -> tuple[torch.device, object]:
    """The device, and how the tensor is spread over ranks."""
    return tensor.device, getattr(tensor, "placements", None)


def convert_tensors(module: torch.nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    """What `module.to` does, for chosen tensors. FSDP and cuDNN's recurrent layers hear of it."""
    module._apply(convert)


def fused_adam_kernel(decoupled: bool) -> Callable[..., None]:
    """Unlike `torch.optim.adam.adam`, it neither sorts the tensors nor counts the step."""
    return torch._fused_adamw_ if decoupled else torch._fused_adam_


def _passes(name: str, trial: Callable[[], Any]) -> bool:
    try:
        with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            return bool(trial())
    except Exception as error:  # Another release may have dropped the operator, or changed its arguments.
        log.debug("This torch has no usable %s: %s", name, error)
        return False


@cache
def cpu_supports(dtype: torch.dtype) -> bool:
    """Whether oneDNN has kernels for this half dtype on this CPU."""
    name = "_is_mkldnn_bf16_supported" if dtype == torch.bfloat16 else "_is_mkldnn_fp16_supported"
    return torch.backends.mkldnn.is_available() and _passes(name, lambda: getattr(torch.ops.mkldnn, name)())


def cpu_converts_bf16() -> bool:
    """oneDNN also claims bf16 on older AVX-512 processors, where it converts each number."""
    return _passes(
        "_is_avx512_bf16_supported",
        lambda: torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported(),
    )


def onednn_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none", algorithm: str = ""
) -> Tensor:
    """activation(x @ weight.T + bias), without autograd. Ask `has_onednn_linear` first."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], algorithm)


def operators_are_watched() -> bool:
    """As by a counter of FLOPs, from which a compiled kernel would hide its work."""
    return torch._C._len_torch_dispatch_stack() > 0


def onednn_packed(weight: Tensor, rows: int) -> Tensor:
    """The weight in the layout that `onednn_linear` wants for so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


@cache
def has_onednn_linear(dtype: torch.dtype = torch.float32) -> bool:
    """Whether the two functions above work in `dtype`, on a CPU where they are worth using."""

    def exact() -> bool:
        weight = (torch.arange(12) - 6).view(3, 4).to(dtype)
        x, bias = weight[1:], weight[:, 0].contiguous()
        return torch.equal(onednn_linear(x, onednn_packed(weight, 32)), F.linear(x, weight)) and torch.equal(
            onednn_linear(x, weight, bias, "relu"), F.linear(x, weight, bias).relu()
        )

    if not (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    ):
        return False
    supported = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_supports(dtype))
    return supported and _passes("_linear_pointwise", exact)


@cache
def blas_lacks_avx512() -> bool:
    """MKL leaves the AVX-512 of AMD's CPUs unused, so that `onednn_linear` is twice as fast there."""
    is_amd = _passes("get_capabilities", lambda: torch.cpu.get_capabilities()["cpu_name"].startswith("AMD"))
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn_linear()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` by the faster library, without autograd. oneDNN copies `a` unless it is contiguous."""
    repays_the_call = a.numel() * b.shape[1] >= 2**20
    if not (a.is_cpu and a.dtype == torch.float32 and repays_the_call and blas_lacks_avx512()):
        return a @ b
    # With gaps between the rows of `b`, oneDNN is hundreds of times slower.
    return onednn_linear(a, b.T if b.T.is_contiguous() else b.contiguous().T)


def uncounted_operators() -> dict[str, list[Any]]:
    """The products for which torch's FLOP counter has no formula, by the kind of formula that they need."""
    aten = torch.ops.aten
    return {
        "accumulated": [aten.addmm_, aten.baddbmm_],
        "linear": [torch.ops.mkldnn._linear_pointwise] if has_onednn_linear() else [],
        "attention": [aten._scaled_dot_product_flash_attention_for_cpu],
        "attention_backward": [aten._scaled_dot_product_flash_attention_for_cpu_backward],
        "recurrent": [aten.mkldnn_rnn_layer, aten._cudnn_rnn],
        "recurrent_backward": [aten.mkldnn_rnn_layer_backward, aten._cudnn_rnn_backward],
    }


def clear_cublas_workspaces() -> None:
    """cuBLAS keeps one for each thread and stream, and allocates it again at its next product."""
    if torch.backends.cuda.is_built():
        torch._C._cuda_clearCublasWorkspaces()


def broadcast_buffers(model: DistributedDataParallel) -> None:
    """Give every rank the first one's buffers, as DDP does before a forward pass."""
    if hasattr(model, "_sync_buffers"):
        model._sync_buffers()
        return
    for name, buffer in model.module.named_buffers():
        if name not in model.parameters_to_ignore:
            dist.broadcast(buffer.data, group=model.process_group, group_src=0)


def is_view(tensor: Tensor) -> bool:
    return tensor._base is not None


def suspend_fsdp(module: torch.nn.Module) -> Callable[[], None]:
    """Take the classes, hooks and marks of `fully_shard` off a module. Gives a way to put them back."""
    from torch.distributed._composable.contract import REGISTRY_KEY, STATE_KEY
    from torch.distributed._composable_state import _module_state_mapping
    from torch.distributed.fsdp import FSDPModule

    undo = ExitStack()

    def take(mapping: Any, key: Any) -> None:
        if key in mapping:
            undo.callback(mapping.__setitem__, key, mapping.pop(key))

    for part in module.modules():
        if isinstance(part, FSDPModule):
            undo.callback(setattr, part, "__class__", type(part))
            part.__class__ = type(part).__bases__[1]
        take(_module_state_mapping, part)
        for key in (REGISTRY_KEY, STATE_KEY, "_is_fsdp_managed_module", "_fsdp_use_orig_params"):
            take(vars(part), key)
        for kind in (
            "forward_pre",
            "forward",
            "state_dict_pre",
            "load_state_dict_pre",
            "load_state_dict_post",
        ):
            hooks = getattr(part, f"_{kind}_hooks")
            for key, hook in list(hooks.items()):
                if getattr(hook, "__module__", "").startswith("torch.distributed.fsdp"):
                    undo.callback(hooks.move_to_end, key, last=kind != "forward_pre")
                    take(hooks, key)
    return undo.close


def abort_process_group() -> None:
    """Leave the job without waiting for any other rank: `ncclCommAbort`, and not `ncclCommDestroy`."""
    if not dist.is_initialized():
        return
    if hasattr(dist.distributed_c10d, "_abort_process_group"):
        dist.distributed_c10d._abort_process_group()
        return
    dist.group.WORLD.abort()  # type: ignore[union-attr]
    dist.destroy_process_group()
