"""The byte-level mLSTM language model."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.construction import own_methods
from lightning_lm.core.gathering import gather_rows
from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.mlstm.data import ByteCollator
from lightning_lm.models.mlstm.layer import State
from lightning_lm.models.mlstm.network import ByteNetwork
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.store.card import Card

#: A subclass's `forward` gets whole texts in windows of about this many bytes in all.
WINDOW_BYTES = 1 << 14


class Cost(NamedTuple):
    """The means over some bytes of the module's `loss` and of the cross-entropy."""

    loss: Tensor
    nats: Tensor
    bytes: int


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
        self.network = ByteNetwork(self.settings)
        if self.settings.freeze_backbone:
            self.network.embedding.requires_grad_(False)
            self.network.rnn.requires_grad_(False)
        # [2, layers, B, H] for each micro-batch of a step. No buffer, since DDP would copy rank 0's.
        self._lanes: dict[int, Tensor] = {}
        self._saved_lanes: Tensor | None = None
        self.seen_costs = RowMetric(3, dtype=torch.float64)

    def new_weights(self, start: Card) -> tuple[str, ...]:
        return () if start.family == self.family else ("network.decoder.",)

    def collator(self) -> ByteCollator:
        return ByteCollator(self.settings.cleaning)

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _FreshLanes(self)]

    def forward(
        self, values: Tensor, state: State | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Logits [T, B, V] of what follows each of the bytes [T, B], and the state to carry on with."""
        return self.network(values, state, reset)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean over N bytes, from their logits [N, V] and their ids [N]. The logits are at least fp32."""
        return F.cross_entropy(logits, targets)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        loss, nats, _ = self._window_cost(batch) if "slot" in batch else self._text_cost(batch)
        self.log("train_bits_per_byte", nats.detach() / math.log(2), prog_bar=True)
        return loss

    def _cost(self, logits: Tensor, following: Tensor) -> Cost:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        targets = self.network.ids(following)
        loss = self.loss(logits, targets)
        nats = F.cross_entropy(logits.detach(), targets) if own_methods(self, "loss") else loss
        return Cost(loss, nats, len(targets))

    def _window_cost(self, batch: dict[str, Any]) -> Cost:
        values, slot = batch["bytes"], batch["slot"]
        logits, state = self(values[:-1], self.carried(slot, values.shape[1]), batch["reset"])
        self.carry(slot, state)
        return self._cost(logits.flatten(0, 1), values[1:].flatten())

    def _text_cost(self, batch: dict[str, Any]) -> Cost:
        values, lengths = batch_values(batch, "bytes", "lengths")
        count = int((lengths - 1).clamp(min=0).sum())
        if count and own_methods(self, "forward", "loss"):
            parts = list(self._costs_by_window(values.t(), lengths))
            loss = torch.stack([part.loss * part.bytes for part in parts]).sum()
            nats = torch.stack([part.nats * part.bytes for part in parts]).sum()
        else:
            loss = nats = cast(Tensor, self.network.read(values, lengths, score=True).nats).sum()
        return Cost(loss / max(count, 1), nats / max(count, 1), count)

    def _costs_by_window(self, values: Tensor, lengths: Tensor) -> Iterator[Cost]:
        """Padded texts [T, B] through `forward` and `loss`, which the network's faster `read` goes round."""
        state, last, span = None, int(lengths.max()) - 1, max(1, WINDOW_BYTES // len(lengths))
        for start in range(0, last, span):
            stop = min(start + span, last)
            logits, state = self(values[start:stop], state, None)
            live = torch.arange(start + 1, stop + 1, device=values.device)[:, None] < lengths
            yield self._cost(logits[live], values[start + 1 : stop + 1][live])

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
        loss, nats, count = self._text_cost(batch)
        sums = [float(loss) * count, float(nats) * count, count]
        self.seen_costs.update(torch.tensor([sums], dtype=torch.float64))

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        batches = self.seen_costs.gather(self)
        if not len(batches):
            return {}
        loss, nats, count = batches.sum(0)  # with no bytes, the means are NaN
        bits = float(nats / count) / math.log(2)
        return {"bits_per_byte": bits, "loss": float(loss / count), "bytes": int(count)}

    def sample_for_log(self) -> str:
        return self.predictor().generate("The ", length=300, temperature=0.7, seed=0)


class _FreshLanes(ModuleCallback[MLSTMLanguageModel]):
    """A new fit does not go on from the state of the last one."""

    def setup_fit(self, trainer: Trainer) -> None:
        self.module._lanes, self.module._saved_lanes = {}, None
