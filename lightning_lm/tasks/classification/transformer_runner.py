"""Running a transformer: its logits, the features of its layers, and its exports."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.export.exportable import TOLERANCE
from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.export.tracing import trace
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.store.foreign import Foreign, convert_foreign
from lightning_lm.store.huggingface import Files, write_export
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.runner import TextRunner
from lightning_lm.tasks.classification.texts import Text

#: A hook sees every thread's pass through the network, so one thread at a time sets them.
_HOOK_LOCK = threading.Lock()


class Transformer(Protocol):
    def features(self, batch: dict[str, Tensor]) -> Tensor:
        """What the head reads [B, W]."""

    def stages(self) -> list[nn.Module]:
        """The embeddings, then each layer."""


class TransformerRunner(TextRunner):
    network: Transformer

    def features_and_layers(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """What the head reads, and each stage's mean and maximum over the tokens."""
        with _pooled_stages(self.network.stages(), batch["mask"]) as pooled:
            embedding = self.network.features(batch).float()
        return embedding, torch.cat(pooled, dim=1)

    def logits_graph(self, nodes: Nodes, task: str) -> str:
        self._trace(nodes, self.outputs, "logits")
        return "logits"

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        self._trace(nodes, self.features_and_layers, "sentence_embedding", "pooled_layers")
        return {"embedding": "sentence_embedding", "layers": "pooled_layers"}

    def _trace(self, nodes: Nodes, function: Callable[[dict[str, Tensor]], Any], *outputs: str) -> None:
        mask = torch.arange(7) < torch.tensor([[7], [4], [3]])
        batch = {"ids": mask.long(), "segments": torch.zeros(3, 7, dtype=torch.long), "mask": mask}
        axes = {name: {0: "batch", 1: "length"} for name in batch}
        nodes.include(trace(self.module, function, batch, axes, outputs))


def embed_with_layers(model: ClassifierPredictor, texts: Sequence[Text]) -> dict[str, Tensor]:
    """The `embedding` that `embed` gives, and the pooled `layers`."""
    runner, width = cast(TransformerRunner, model.runner), 0

    def joined(batch: dict[str, Tensor]) -> Tensor:
        nonlocal width
        embedding, layers = runner.features_and_layers(batch)
        width = embedding.shape[1]
        return torch.cat([embedding, layers], dim=1)

    features = torch.from_numpy(model.encoder.run(partial(runner.run, joined), texts, None, quiet=True))
    return {"embedding": features[:, :width], "layers": features[:, width:]}


def write_huggingface(model: ClassifierPredictor, output: Location, make_files: Callable[[], Files]) -> None:
    """A folder that transformers loads, once it is found to give the model's results."""
    runner = model.torch_runner("be exported to transformers")
    for method in ("forward", "encode"):
        runner.refuse_own(method, "transformers", "Nothing was exported; format=onnx follows a forward.")
    with runner.exporting(), tempfile.TemporaryDirectory() as trial:
        wanted = model.probe()
        try:
            files = make_files()
            write_export(trial, files, model.card)
            found = model.from_stored(convert_foreign(Foreign(trial))).probe()
            np.testing.assert_allclose(found, wanted, TOLERANCE, TOLERANCE)
        except (AssertionError, KeyError, UserError) as error:
            raise UserError(
                "transformers would not give this model's results, so nothing was exported. Its format "
                "has no place for a prompt, or for layers of your own; try format=onnx. "
                + " ".join(str(error).split())[:300]
            ) from error
    write_export(output, files, model.card)


def calibrated_weights(module: nn.Module, output_layer: str, temperature: float) -> dict[str, Tensor]:
    """For a format that has no temperature: the module's weights, with the output layer divided by it."""
    weights = {name: tensor.cpu().clone().contiguous() for name, tensor in module.state_dict().items()}
    for name in weights.keys() & {f"{output_layer}.weight", f"{output_layer}.bias"}:
        weights[name] /= temperature
    return weights


@contextmanager
def _pooled_stages(stages: Sequence[nn.Module], mask: Tensor) -> Iterator[list[Tensor]]:
    """A list that gains each stage's mean and maximum [B, W] as a batch passes through it."""
    pooled: list[Tensor] = []

    def pool(stage: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        if isinstance(output, tuple):
            output = output[0]
        states = output[:, : mask.shape[1]].float()  # [B, L, W]
        padding = ~mask[:, -states.shape[1] :, None]  # XLNet's top layer gives only the last position
        pooled.append(states.masked_fill(padding, 0).sum(1) / (~padding).sum(1).clamp(min=1))
        pooled.append(states.masked_fill(padding, -1e4).amax(1))

    with _HOOK_LOCK, ExitStack() as hooks:
        for stage in stages:
            hooks.enter_context(stage.register_forward_hook(pool))
        yield pooled
