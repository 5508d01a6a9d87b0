"""The plugins on a LightningModule that knows nothing about them: a small classifier of digits.

python examples/foreign_module.py                      # fp16, on a GPU if there is one
python examples/foreign_module.py --mode fp16_master --devices 2
"""

import argparse
import logging

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from lightning_lm.plugins import FusedAdam, LargeBatchDDPStrategy, ScaledPrecision


class DigitClassifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        pixels, labels = batch
        return nn.functional.cross_entropy(self.network(pixels), labels)

    def test_step(self, batch: list[Tensor]) -> None:
        pixels, labels = batch
        self.log("accuracy", (self.network(pixels).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return FusedAdam(self.parameters(), lr=5e-3)


def digits() -> tuple[DataLoader, DataLoader]:
    pixels, labels = load_digits(return_X_y=True)  # ships with scikit-learn
    rows = TensorDataset(torch.tensor(pixels, dtype=torch.float32) / 16, torch.tensor(labels))
    train, test = random_split(rows, [1408, 389], torch.Generator().manual_seed(0))
    return DataLoader(train, batch_size=32, shuffle=True), DataLoader(test, batch_size=32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mode", default="fp16", choices=["fp16", "fp16_master", "bf16", "bf16_true"])
    parser.add_argument("--devices", default=1, type=int)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # shows which Adam kernel is used
    logging.getLogger("lightning.pytorch").propagate = False
    L.seed_everything(0)

    precision = ScaledPrecision(options.mode)
    trainer = L.Trainer(
        plugins=[precision],
        strategy=LargeBatchDDPStrategy(global_batch_size=128, lr_scaling="sqrt", base_batch_size=32),
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=options.devices,
        gradient_clip_val=1.0,
        max_epochs=10,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    model, (train, test) = DigitClassifier(), digits()
    trainer.fit(model, train)
    (scores,) = trainer.test(model, test, verbose=False)
    trainer.print(
        f"accuracy {scores['accuracy']:.4f}, loss scale {precision.scaler.scale:g}, "
        f"{precision.scaler.skipped_steps} of {trainer.global_step} steps skipped"
    )


if __name__ == "__main__":
    main()
