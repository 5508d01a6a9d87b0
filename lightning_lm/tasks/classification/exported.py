"""An export of any classifier as a module, so that `evaluate` scores it as it scores a model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.settings import ClassifierSettings


class ExportedClassifier(ClassificationModule):
    def __init__(self, graph: Graph) -> None:
        super().__init__(settings=dict(ClassifierSettings.of(graph.card.arguments)))
        self.graph, self._origin = graph, graph.card
        self.pairs = self.predictor().pairs

    def card(self) -> Card:
        return self.graph.card

    def predictor(self) -> ClassifierPredictor:
        return ClassifierPredictor(self, self.card())

    def encoder(self) -> Encoder:
        return self.predictor().encoder.encode

    def forward(self, inputs: dict[str, Any]) -> Tensor:
        """The graph ends in the temperature and the probabilities, and this undoes both."""
        outputs = torch.from_numpy(self.graph({name: np.asarray(array) for name, array in inputs.items()}))
        if self.labels.task == "regression":
            return outputs.to(self.device)
        limits = torch.finfo(outputs.dtype)
        shares = outputs.clamp(min=limits.tiny)
        logits = (
            shares.clamp(max=1 - limits.eps).logit() if self.labels.task == "multilabel" else shares.log()
        )
        return logits.to(self.device) * self.settings.calibration_temperature
