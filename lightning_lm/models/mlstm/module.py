"""The byte-level mLSTM language model."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.core.gathering import gather_rows
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.layer import State
from lightning_lm.models.mlstm.predictor import BODY, LanguageModelPredictor


class MLSTMLanguageModel(BaseModule):
    """Predicts the next byte. Each lane's state carries over from window to window (truncated BPTT).

    Args:
        vocab_size: 256, or 257 for checkpoints that keep id 0 for padding.
        cleaning: How a text becomes bytes: "none", "nvidia", "openai" or "tweet".
        unit: The unit that `explain` draws and `generate` holds.
        polarity: -1 if a high value of that unit means negative.
    """

    family = "mlstm_lm"
    starts_from = ("mlstm_classifier",)
    architecture = (*BODY, "cleaning")
    throughput_unit = "bytes"
    monitor = ("bits_per_byte", "min")
    task_name = "language model"

    def __init__(
        self,
        hidden_size: int = 256,
        embedding_size: int = 64,
        num_layers: int = 1,
        *,
        dropout: float = 0.0,
        weight_norm: bool = True,
        vocab_size: int = 256,
        cleaning: str = "none",
        unit: int | None = None,
        polarity: int = 1,
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        cleaning_named(cleaning)
        self.network = LanguageModelPredictor.build_network(dict(self.hparams))
        # [2, layers, B, H] for each turn of gradient accumulation. No buffer, since DDP would copy rank 0's.
        self._lanes: dict[int, Tensor] = {}
        self._saved_lanes: Tensor | None = None
        self._totals = [0.0, 0]  # nats and bytes

    def forward(
        self, values: Tensor, state: State | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Logits [T, B, V] of what follows each of the bytes [T, B], and the state to carry on with."""
        return self.network(values, state, reset)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        values, slot = batch["bytes"], batch["slot"]
        logits, state = self(values[:-1], self.carried(slot, values.shape[1]), batch["reset"])
        self.carry(slot, state)
        logits = logits.flatten(0, 1).to(torch.promote_types(logits.dtype, torch.float32))
        loss = F.cross_entropy(logits, self.network.ids(values[1:].flatten()))
        self.log("train_bits_per_byte", loss.detach() / math.log(2), prog_bar=True)
        return loss

    def batch_units(self, batch: dict[str, Any]) -> int:
        return batch["reset"].numel()

    def carry(self, slot: int, state: State) -> None:
        self._lanes[slot] = torch.stack(state).detach().nan_to_num(0.0, 0.0, 0.0)  # or an overflow would stay

    def carried(self, slot: int, lanes: int) -> State | None:
        if self._saved_lanes is not None:
            turns, parts = self.trainer.accumulate_grad_batches, self._saved_lanes.split(lanes, dim=2)
            if self._saved_lanes.shape[2] != lanes * turns * self.trainer.world_size:
                raise UserError(
                    f"This run has {self._saved_lanes.shape[2]} lanes: keep that global batch size."
                )
            own = parts[self.global_rank * turns :][:turns]
            self._lanes, self._saved_lanes = {i: part.to(self.device) for i, part in enumerate(own)}, None
        return (self._lanes[slot][0], self._lanes[slot][1]) if slot in self._lanes else None

    def on_fit_start(self) -> None:
        self._lanes = {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lanes are stored in their global order, so that a run can resume on other hardware."""
        super().on_save_checkpoint(checkpoint)
        if self._lanes:
            own = torch.cat([self._lanes[slot] for slot in sorted(self._lanes)], dim=2)
            checkpoint["lanes"] = gather_rows(self, own.movedim(2, 0)).movedim(0, 2).contiguous()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._saved_lanes = checkpoint.get("lanes") if self.has_trainer() else None

    def evaluation_step(self, batch: dict[str, Tensor]) -> None:
        nats = self.network.read(batch["bytes"], batch["lengths"], score=True).nats
        self._totals[0] += nats.cpu().double().sum().item()
        self._totals[1] += (batch["lengths"] - 1).clamp(min=0).sum().item()

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        nats, count = gather_rows(self, torch.tensor([self._totals], dtype=torch.float64)).sum(0).tolist()
        self._totals = [0.0, 0]
        return {"bits_per_byte": nats / count / math.log(2) if count else math.nan, "bytes": int(count)}

    def sample(self) -> str:
        return self.predictor().generate("The ", length=300, temperature=0.7, seed=0)
