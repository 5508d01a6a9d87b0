"""A module whose costs are known, to check `bench` against.

`python -m lightning_lm.benchmarks.planted` sets what `bench` measures beside what was planted, and counts
how often `baseline=` catches a slowdown of 30% and how often it raises a false alarm.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor

from lightning_lm.cli.bench_baseline import Baseline
from lightning_lm.cli.main import main as command
from lightning_lm.cli.request import Request

PLANTED = "lightning_lm.benchmarks.planted"
MILLISECONDS = {"data": 8, "forward": 16, "backward": 24, "optimizer": 32}


def spend(milliseconds: float) -> None:
    if milliseconds:
        time.sleep(milliseconds / 1e3)


class Batches(LightningDataModule):
    def __init__(self, batch_size: int = 8, width: int = 8, data_ms: float = 0, rows: int = 1 << 20) -> None:
        super().__init__()
        self.batch, self.data_ms, self.batch_size = (
            torch.ones(min(rows, batch_size), width),
            data_ms,
            batch_size,
        )

    def train_dataloader(self) -> Any:
        return self

    predict_dataloader = train_dataloader

    def __len__(self) -> int:
        return 50

    def __iter__(self) -> Iterator[Tensor]:
        for _ in range(len(self)):
            spend(self.data_ms)
            yield self.batch


class Planted(LightningModule):
    """A step takes (3 * layers - 1) * 2 * rows * width^2 operations, since the input needs no gradient.

    Args:
        row_mb: The memory that a step holds for each row.
    """

    def __init__(
        self,
        width: int = 8,
        layers: int = 2,
        forward_ms: float = 0,
        backward_ms: float = 0,
        optimizer_ms: float = 0,
        row_mb: float = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))

    def forward(self, batch: Tensor) -> Tensor:
        torch.ones(int(len(batch) * self.hparams["row_mb"] * 1e6), dtype=torch.uint8, device=self.device)
        spend(self.hparams["forward_ms"])
        return self.layers(batch)

    def predict_step(self, batch: Tensor) -> Tensor:
        return self(batch)

    def training_step(self, batch: Tensor) -> Tensor:
        loss = self(batch).mean()
        loss.register_hook(lambda _: spend(self.hparams["backward_ms"]))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = torch.optim.SGD(self.parameters(), lr=0.0)
        optimizer.register_step_post_hook(lambda *_: spend(self.hparams["optimizer_ms"]))
        return optimizer


def _bench(*keys: str) -> dict[str, Any]:
    classes = [f"model._target_={PLANTED}.Planted", f"data._target_={PLANTED}.Batches"]
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        status = command(["bench", "recipe=custom", "hardware=cpu", *classes, *keys])
    if status:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())


def _check_figures(keys: list[str]) -> None:
    delays = [f"{'data' if name == 'data' else 'model'}.{name}_ms={ms}" for name, ms in MILLISECONDS.items()]
    row, step = _bench(*keys, *delays), sum(MILLISECONDS.values())
    figures = {
        f"{name} share": (MILLISECONDS.get(name, 0) / step, row["phases"][name]) for name in row["phases"]
    }
    figures["samples a second"] = 8e3 / step, row["ours"]
    figures["operations a sample"] = 5 * 2 * 8**2, row["flops_per_second"] / row["ours"]
    held = _bench(*keys, "model.row_mb=25", "steps=1")["run_memory_mb"]
    figures["MB added"] = 8 * 25, held - row["run_memory_mb"]
    print(f"{'':<22}{'planted':>10}{'measured':>10}")
    for name, (planted, measured) in figures.items():
        print(f"{name:<22}{planted:>10.4g}{measured:>10.4g}", flush=True)


def _check_baseline(keys: list[str], rounds: int, folder: Path) -> None:
    """Each unchanged run is the baseline of every other run. A slowed one has 13 layers for 10.

    The batch is large, or a step's fixed costs would make that far less than 30% more time.
    """
    keys = [*keys, "model.width=512", "data.width=512", "data.batch_size=512"]
    rows = {}
    for number, layers in enumerate([10, 13, 10] * rounds):
        path = folder / f"{number}.json"
        rows[path] = layers, _bench(*keys, f"model.layers={layers}", f"output={path}")
    for title, wanted in (("false alarms", 10), ("slowdowns caught", 13)):
        verdicts, raw = [], []
        for (path, (before, then)), (_, (layers, now)) in itertools.permutations(rows.items(), 2):
            if (before, layers) == (10, wanted):
                baseline = Baseline(Request({"baseline": str(path), "tolerance": 0.15}, []), "recipe")
                verdicts.append(baseline.compared(now))
                raw.append(then["ours"] / now["ours"] > 1 + baseline.tolerance)
        changes = sorted(verdict["slowdown"] for verdict in verdicts)
        print(
            f"{title}: {sum(verdict['slower'] for verdict in verdicts)} of {len(raw)}, or {sum(raw)} without "
            f"the correction; slowdowns from {changes[0]:+.0%} to {changes[-1]:+.0%}"
        )
    print(f"MFU of the linear layers: {max(row['mfu'] for _, row in rows.values()):.0%} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="of two unchanged runs and a slowed one")
    parser.add_argument("keys", nargs="*", help="for bench, such as hardware.threads=1")
    arguments = parser.parse_args()
    _check_figures(arguments.keys)
    with tempfile.TemporaryDirectory() as folder:
        _check_baseline(arguments.keys, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
