"""Teaching a small language model the sentiment unit that only a huge one finds by itself."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.sources import describe
from lightning_lm.io.texts import read_texts
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.data import LanguageModelData
from lightning_lm.models.mlstm.module import MLSTMLanguageModel
from lightning_lm.models.mlstm.streams import Stream
from lightning_lm.models.mlstm.teacher import Teacher
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.tasks.classification.labels import Labels, unlabelled_marks

BEHIND, AHEAD = 48, 48  # bytes that the teacher reads before and after a window
_RECENT, _SOON = 0.6, 0.92  # what is left after one byte of the evidence behind, and ahead
_UNIT_SCALE, _HINT = 0.2, 4.0  # text alone seldom takes the unit's cell past 2


class DistillationData(LanguageModelData):
    """Fits the teacher to the rows of `train` that have a label, and adds its evidence to every window."""

    teacher: Teacher | None = None

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.teacher is None:
            self.teacher = self._fit_teacher()

    def _fit_teacher(self) -> Teacher:
        file, where = read_texts(self.sources["train"], self.read_options), describe(self.sources["train"])
        marks = unlabelled_marks(file.labels, Labels("binary", ["0", "1"]))  # -1 is no third class here
        labels = Labels.find(file.labels, file.columns.labels, marks, None)
        if labels.task != "binary":
            raise UserError(f"The teacher needs two classes, and the task of {where} is {labels.task}.")
        rows, targets = labels.encode(file.labels, file.columns.labels, marks, where)
        texts = [cleaning_named(self.collator.cleaning)(file.texts[row]) for row in rows]
        if self.exclude is not None:
            kept = self.rows_outside(texts, set(self._corpus(self.exclude).documents()))
            texts, targets = [texts[row] for row in kept], targets[kept]
        return Teacher(texts, targets == 1)

    def window(self, stream: Stream, positions: np.ndarray, every: int) -> dict[str, Any]:
        assert self.teacher is not None
        around = positions[0] + np.arange(-BEHIND, len(positions) + AHEAD)[:, None]
        evidence = self.teacher.evidence(stream.at(around)[0].T).T
        return {**super().window(stream, positions, every), "evidence": torch.from_numpy(evidence.copy())}


class MLSTMDistillation(MLSTMLanguageModel):
    """Next-byte loss, plus squared errors at every byte.

    `unit` follows a running sum of the teacher's evidence, and a linear read-out of h the latest word's.
    The result is saved, and loads, as an `MLSTMLanguageModel`.

    Args:
        teacher_weight: The weight of the squared errors.
        decay: What is left of the unit's sum after one byte.
        hints: The share of windows whose unit starts far out, on the side of their text. There a byte counts
            for more if it leads to evidence for that side, so that holding the unit steers the model.
    """

    def __init__(
        self,
        *,
        teacher_weight: float = 4.0,
        decay: float = 0.985,
        hints: float = 0.25,
        unit: int | None = 0,
        **language_model: Any,
    ) -> None:
        super().__init__(unit=unit or 0, **language_model)
        check_at_least(0.0, teacher_weight=teacher_weight, decay=decay, hints=hints)
        check_at_least(0, unit=unit or 0)
        if decay >= 1 or hints > 1 or (unit or 0) >= self.network.rnn.hidden_size:
            raise UserError(
                "model.decay must be below 1, model.hints at most 1, and model.unit below hidden_size."
            )
        self.teacher_weight, self.decay, self.hints, self.unit = teacher_weight, decay, hints, unit or 0
        self.readout = nn.Linear(self.network.rnn.hidden_size, 1)

    def card(self) -> Card:
        card = super().card()
        kept = {k: v for k, v in card.arguments.items() if k not in ("teacher_weight", "decay", "hints")}
        card.arguments = {**kept, "polarity": 1}
        return card

    def stored(self) -> StoredModel:
        model = super().stored()
        return StoredModel(model.card, {k: v for k, v in model.weights.items() if k.startswith(NETWORK)})

    def restore(self, model: StoredModel) -> None:
        self.load_state_dict(model.weights, strict=False)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        values, reset, evidence, network = batch["bytes"], batch["reset"], batch["evidence"], self.network
        steps, lanes = reset.shape
        # Evidence of the bytes to come, the nearest counting most. [T, B]
        coming = _running_sums(evidence[BEHIND + 1 :].flip(0), _SOON).flip(0)[:steps]
        state, start, weights = (
            self.carried(batch["slot"], lanes),
            coming.new_zeros(lanes),
            torch.ones_like(coming),
        )
        if state is not None:
            hinted = torch.rand(lanes, device=self.device) < self.hints
            sides, (h, c) = evidence[BEHIND:].sum(0).sign() * hinted, (part.clone() for part in state)
            start = torch.where(hinted, sides * _HINT, c[-1, :, self.unit].float().clamp(-1.5, 1.5))
            h[-1, :, self.unit] = torch.where(hinted, start.tanh(), h[-1, :, self.unit].float())
            c[-1, :, self.unit], state = start, (h, c)
            weights = (1.5 * sides * coming).clamp(-3, 3).exp()

        bound = network.bind()
        hs, cs, state = bound(network.inputs(bound, values[:-1]), (lanes,) * steps, state, reset, traced="c")
        self.carry(batch["slot"], state)
        nats = F.cross_entropy(
            network.decode(hs[-1]).float(), network.ids(values[1:].flatten()), reduction="none"
        )
        loss = (nats * weights.flatten()).sum() / weights.sum()

        # The unit's sum goes on from its own cell, so the teacher carries no state.
        sums = _running_sums(evidence[BEHIND:][:steps] * _UNIT_SCALE, self.decay * ~reset, start).flatten()
        recent = _running_sums(evidence[: BEHIND + steps], _RECENT)
        unit_error = F.mse_loss(hs[-1][:, self.unit].float(), sums.tanh())
        cell_error = F.mse_loss(cs[-1][:, self.unit].float(), sums)
        word_error = F.mse_loss(
            self.readout(hs[-1].to(self.readout.weight.dtype))[:, 0].float(), recent[BEHIND:].flatten()
        )
        self.log("train_bits_per_byte", nats.detach().mean() / math.log(2), prog_bar=True)
        self.log("train_unit_error", unit_error.detach(), prog_bar=True)
        self.log("train_word_error", word_error.detach())
        return loss + self.teacher_weight * ((unit_error + cell_error) / 2 + word_error)


def _running_sums(values: Tensor, decays: Tensor | float, start: Tensor | float = 0.0) -> Tensor:
    """s_t = decay_t s_(t-1) + value_t, over [T, B]."""
    sums = []
    for value, decay in zip(values, values.new_zeros(len(values), 1) + decays, strict=True):
        sums.append(start := value + start * decay)
    return torch.stack(sums)
