"""PowerSGD (Vogels, Karimireddy and Jaggi, 2019) as a DDP communication hook."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future


class PowerSGD:
    """Sends each gradient matrix as two thin factors, and adds what they miss to the next gradient.

    torch's own hook starts collectives from callbacks, in an order that can differ between gloo ranks.
    It also carries the loss scale, and any overflow, from one step into the next. This one does neither.
    """

    def __init__(self, rank: int, loss_scale: Callable[[], float]) -> None:
        self._rank, self._loss_scale = rank, loss_scale
        self._memory: dict[Tensor, tuple[Tensor, Tensor]] = {}  # parameter: error (n, m), right factor (m, r)

    def reduce(self, bucket: dist.GradBucket) -> Future[Tensor]:
        """The hook. DDP passes its state first, so register it as `(PowerSGD(...), PowerSGD.reduce)`."""
        buffer = bucket.buffer()
        if buffer.is_sparse:
            dist.all_reduce(buffer.div_(dist.get_world_size()))
        else:
            self._reduce_dense(dict(zip(bucket.parameters(), bucket.gradients(), strict=True)))
        done: Future[Tensor] = Future()
        done.set_result(buffer)
        return done

    def _reduce_dense(self, grads: dict[Tensor, Tensor]) -> None:
        scale = self._loss_scale()
        matrices, whole = {}, []
        for param, grad in grads.items():
            if self._is_worth_factoring(grad):
                matrices[param] = grad.flatten(1).float() / scale + self._recall(param)[0]
            else:
                whole.append(grad)
        lefts = [matrix @ self._memory[param][1] for param, matrix in matrices.items()]  # (n, r)
        _average(lefts + whole)
        lefts = [torch.linalg.qr(left).Q for left in lefts]
        rights = [matrix.T @ left for matrix, left in zip(matrices.values(), lefts, strict=True)]  # (m, r)
        _average(rights)
        for (param, matrix), left, right in zip(matrices.items(), lefts, rights, strict=True):
            estimate = left @ right.T
            grads[param].copy_((estimate * scale).view_as(grads[param]))
            finite = right.isfinite().all()
            error, old_right = self._memory[param]
            self._memory[param] = (matrix - estimate).where(finite, error), right.where(finite, old_right)

    def _is_worth_factoring(self, grad: Tensor) -> bool:
        if (
            grad.ndim < 2
            or not grad.numel()
            or grad.dtype not in (torch.float16, torch.bfloat16, torch.float32)
        ):
            return False
        rows, columns = grad.flatten(1).shape
        return 2 * self._rank * (rows + columns) <= rows * columns

    def _recall(self, param: Tensor) -> tuple[Tensor, Tensor]:
        if param not in self._memory:
            shape = param.flatten(1).shape
            right = torch.randn(shape[1], self._rank, generator=torch.Generator().manual_seed(0))
            self._memory[param] = torch.zeros(shape, device=param.device), right.to(param.device)
        return self._memory[param]


def _average(tensors: list[Tensor]) -> None:
    """Average over the ranks, in place, with one message."""
    if not tensors:
        return
    message = torch.cat([tensor.flatten() for tensor in tensors]).div_(dist.get_world_size())
    dist.all_reduce(message)
    for tensor, part in zip(tensors, message.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
