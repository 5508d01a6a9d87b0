"""What the torch runners of all text models share."""

from typing import Any

import numpy as np

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.runner import TorchRunner
from lightning_lm.errors import UserError

NO_FEATURES_GRAPH = "For ONNX and int8, the encoder of a few-shot model must be a transformer or an mLSTM."


class TextRunner(TorchRunner):
    """Maps an encoded batch to logits. A family supplies the parts of its ONNX graph."""

    def features(self, arrays: Any) -> np.ndarray:
        """What the head reads [B, F]."""
        return self.run(self.network.features, arrays).astype(np.float32)

    def logits_graph(self, nodes: Nodes, task: str) -> str:
        """Add the model to an ONNX graph. Gives the name in it of the logits."""
        raise NotImplementedError

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        """Add the network to an ONNX graph. Gives the name in it of each kind of features."""
        raise UserError(NO_FEATURES_GRAPH)

    def refuse_own_forward(self) -> None:
        """For a graph that is written by hand."""
        self.refuse_own("forward", "this family's ONNX graph", "Use the model without ONNX and int8.")
