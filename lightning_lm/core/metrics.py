"""The torchmetrics state behind every family's scores."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import Metric

from lightning_lm.core.gathering import gather_rows


class RowMetric(Metric):
    """Collects rows of `shape` on the CPU, for scores that need all of them at once."""

    rows: list[Tensor]

    def __init__(self, *shape: int, dtype: torch.dtype = torch.float32) -> None:
        # torchmetrics cannot pool on Lightning's XLAStrategy, or where a process has no rows. `gather` does.
        super().__init__(sync_on_compute=False)
        self.row_shape, self.row_dtype = shape, dtype
        self.add_state("rows", default=[], dist_reduce_fx="cat")

    def update(self, rows: Tensor) -> None:
        self.rows.append(rows.detach().to("cpu", self.row_dtype))

    def compute(self) -> Tensor:
        return torch.cat(self.rows)

    def gather(self, module: LightningModule) -> Tensor:
        """The rows of all processes, which must all call this."""
        # Not by `compute`, whose result torchmetrics would squeeze if there is just one row.
        own = torch.cat(self.rows) if self.rows else torch.zeros(0, *self.row_shape, dtype=self.row_dtype)
        return gather_rows(module, own)


class MeanLoss(RowMetric):
    """The mean of batches' losses, each weighted by its rows."""

    def __init__(self) -> None:
        super().__init__(2, dtype=torch.float64)

    def add(self, loss: Tensor, rows: int) -> None:
        self.update(torch.tensor([[float(loss) * rows, rows]], dtype=torch.float64))

    def result(self, module: LightningModule) -> dict[str, float]:
        """Empty if no process added a batch. All must call this."""
        total, rows = self.gather(module).sum(0).tolist()
        return {"loss": total / rows} if rows else {}
