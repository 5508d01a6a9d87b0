"""A plain module that logs the numbers of its validation rows, in each way that Lightning offers."""

import lightning as L
import torch
from torch.utils.data import DataLoader
from torchmetrics import MaxMetric, SumMetric


class RowScores(L.LightningModule):
    def __init__(self, rows):
        super().__init__()
        self.rows, self.weight = rows, torch.nn.Parameter(torch.ones(()))
        self.total, self.last = SumMetric(), MaxMetric()

    def training_step(self, batch, index):
        return self.weight**2

    def validation_step(self, batch, index):
        self.total.update(batch)
        self.last.update(batch)
        self.log("val_total", self.total)
        # The first core's rows get better with each epoch. The other's get worse, and by more.
        drift = self.current_epoch * torch.where(batch % 2 == 1, -1, 9)
        self.log("val_loss", (batch + drift).mean(), batch_size=len(batch))

    def on_validation_epoch_end(self):
        self.log("val_last", self.last.compute())
        self.last.reset()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return DataLoader(torch.zeros(2))

    def val_dataloader(self):
        return DataLoader(torch.arange(1.0, self.rows + 1), batch_size=2)
