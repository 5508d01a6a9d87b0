"""The byte-level mLSTM language model."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.gathering import gather_rows
from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.mlstm.data import ByteCollator
from lightning_lm.models.mlstm.layer import State
from lightning_lm.models.mlstm.network import ByteConfig, ByteNetwork
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.signatures import from_arguments
from lightning_lm.store.card import Card


class MLSTMLanguageModel(BaseModule):
    """Predicts the next byte. Each lane's state carries over from window to window (truncated BPTT).

    A batch of whole texts, as `collator` makes it, starts from the zero state.
    """

    family = "mlstm_lm"
    starts_from = ("mlstm_classifier",)
    Settings = MLSTMSettings
    throughput_unit = "bytes"
    monitor = ("bits_per_byte", "min")
    task_name = "language model"
    network: ByteNetwork
    settings: MLSTMSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.network = ByteNetwork(from_arguments(ByteConfig, self.hparams))
        if self.settings.freeze_backbone:
            self.network.embedding.requires_grad_(False)
            self.network.rnn.requires_grad_(False)
        # [2, layers, B, H] for each micro-batch of a step. No buffer, since DDP would copy rank 0's.
        self._lanes: dict[int, Tensor] = {}
        self._saved_lanes: Tensor | None = None
        self.seen_nats_and_bytes = RowMetric(2, dtype=torch.float64)

    def new_weights(self, start: Card) -> tuple[str, ...]:
        return () if start.family == self.family else ("network.decoder.",)

    def collator(self) -> ByteCollator:
        return ByteCollator(self.hparams["cleaning"])

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _FreshLanes(self)]

    def forward(
        self, values: Tensor, state: State | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Logits [T, B, V] of what follows each of the bytes [T, B], and the state to carry on with."""
        return self.network(values, state, reset)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        loss = self._window_loss(batch) if "slot" in batch else self._text_loss(batch)
        self.log("train_bits_per_byte", loss.detach() / math.log(2), prog_bar=True)
        return loss

    def _text_loss(self, batch: dict[str, Any]) -> Tensor:
        nats, count = self._nats_and_bytes(batch)
        return nats.sum() / count.clamp(min=1)

    def _nats_and_bytes(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The cost of each text [B], and how many bytes were predicted in all."""
        values, lengths = batch_values(batch, "bytes", "lengths")
        nats = self.network.read(values, lengths, score=True).nats
        assert nats is not None
        return nats, (lengths - 1).clamp(min=0).sum()

    def _window_loss(self, batch: dict[str, Any]) -> Tensor:
        values, slot = batch["bytes"], batch["slot"]
        logits, state = self(values[:-1], self.carried(slot, values.shape[1]), batch["reset"])
        self.carry(slot, state)
        logits = logits.flatten(0, 1).to(torch.promote_types(logits.dtype, torch.float32))
        return F.cross_entropy(logits, self.network.ids(values[1:].flatten()))

    def batch_units(self, batch: dict[str, Any]) -> int:
        return batch["reset"].numel() if "reset" in batch else int(batch["lengths"].sum())

    def carry(self, slot: int, state: State) -> None:
        self._lanes[slot] = torch.stack(state).detach().nan_to_num(0.0, 0.0, 0.0)  # or an overflow would stay

    def carried(self, slot: int, lanes: int) -> State | None:
        if self._saved_lanes is not None:
            accumulation, parts = self.trainer.accumulate_grad_batches, self._saved_lanes.split(lanes, dim=2)
            if self._saved_lanes.shape[2] != lanes * accumulation * self.trainer.world_size:
                raise UserError(
                    f"This run has {self._saved_lanes.shape[2]} lanes: keep that global batch size."
                )
            own = parts[self.global_rank * accumulation :][:accumulation]
            self._lanes, self._saved_lanes = {i: part.to(self.device) for i, part in enumerate(own)}, None
        return (self._lanes[slot][0], self._lanes[slot][1]) if slot in self._lanes else None

    def checkpoint_state(self) -> dict[str, Any]:
        """Lanes are stored in their global order, so that a run can resume on other hardware."""
        state = super().checkpoint_state()
        if self._lanes:
            own = torch.cat([self._lanes[slot] for slot in sorted(self._lanes)], dim=2)
            state["lanes"] = gather_rows(self, own.movedim(2, 0)).movedim(0, 2).contiguous()
        return state

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        resuming = self.has_trainer() and self.trainer.state.fn == "fit"
        self._lanes, self._saved_lanes = {}, checkpoint.get("lanes") if resuming else None

    def evaluation_step(self, batch: dict[str, Tensor]) -> None:
        nats, count = self._nats_and_bytes(batch)
        self.seen_nats_and_bytes.update(torch.stack([nats.cpu().double().sum(), count.cpu().double()])[None])

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        batches = self.seen_nats_and_bytes.gather(self)
        if not len(batches):
            return {}
        nats, count = batches.sum(0).tolist()
        return {"bits_per_byte": nats / count / math.log(2) if count else math.nan, "bytes": int(count)}

    def sample(self) -> str:
        return self.predictor().generate("The ", length=300, temperature=0.7, seed=0)


class _FreshLanes(ModuleCallback[MLSTMLanguageModel]):
    """A new fit does not go on from the state of the last one."""

    def setup_fit(self, trainer: Trainer) -> None:
        self.module._lanes, self.module._saved_lanes = {}, None
