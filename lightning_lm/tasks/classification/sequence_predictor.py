"""The predictor of a transformer that classifies texts or pairs of texts."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.export.exportable import TOLERANCE
from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.export.tracing import trace
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.io.texts import as_texts
from lightning_lm.store.foreign import Foreign, convert_foreign
from lightning_lm.store.huggingface import Files, write_export
from lightning_lm.tasks.classification.predictor import TextClassifierPredictor, Word
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, kept_places

#: A hook sees every thread's pass through the network, so one thread at a time sets them.
_HOOK_LOCK = threading.Lock()


class Transformer(Protocol):
    def features(self, batch: dict[str, Tensor]) -> Tensor:
        """What the head reads [B, W]."""

    def stages(self) -> list[nn.Module]:
        """The embeddings, then each layer."""


class TransformerPredictor(TextClassifierPredictor):
    """A family supplies `build_network` and `build_tokenizer`."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.tokenizer = self.build_tokenizer(self.card.arguments)
        self.pairs = self.card.arguments.get("pairs")
        self._truncated = 0

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> Tokenizer:
        raise NotImplementedError

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        batch = self.tokenizer.encode(texts)
        self._truncated += int(batch["truncated"].sum())
        return batch

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        return cast(Transformer, self.network).features(batch)

    def probabilities(self, texts: Sequence[Text], batch_size: int | None = None) -> np.ndarray:
        self._truncated = 0
        probabilities = super().probabilities(texts, batch_size)
        self.tokenizer.report_truncation(self._truncated, len(texts))
        return probabilities

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        texts, self._truncated = as_texts(texts, pairs=self.pairs), 0
        features = super().embed(texts, batch_size=batch_size)
        self.tokenizer.report_truncation(self._truncated, len(texts))
        return features

    def embed_with_layers(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """The `embedding` that `embed` gives, and `layers`: each stage's mean and maximum over the tokens."""
        width = 0

        def joined(batch: dict[str, Tensor]) -> Tensor:
            nonlocal width
            embedding, layers = self._embedding_and_layers(batch)
            width = embedding.shape[1]
            return torch.cat([embedding, layers], dim=1)

        features = self.over_batches(joined, texts, None)
        return {"embedding": features[:, :width], "layers": features[:, width:]}

    def _embedding_and_layers(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        with _pooled_stages(cast(Transformer, self.network).stages(), batch["mask"]) as pooled:
            embedding = self.features(batch).float()
        return embedding, torch.cat(pooled, dim=1)

    def _traced(self, nodes: Nodes, function: Callable[[dict[str, Tensor]], Any], *outputs: str) -> None:
        batch = self.tokenizer.encode(["One two three four five.", "Six.", "Seven."])
        del batch["truncated"]
        axes = {name: {0: "batch", 1: "length"} for name in batch}
        nodes.include(trace(self.whole, function, batch, axes, outputs))

    def logits_graph(self, nodes: Nodes) -> str:
        self._traced(nodes, self.forward, "logits")
        return "logits"

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        self._traced(nodes, self._embedding_and_layers, "sentence_embedding", "pooled_layers")
        return {"embedding": "sentence_embedding", "layers": "pooled_layers"}

    def huggingface_files(self) -> Files:
        raise NotImplementedError

    def export_huggingface(self, output: Location) -> None:
        """A folder for `AutoModelForSequenceClassification` and `AutoTokenizer`, once it is checked."""
        self._require_head()
        with self.exporting(), tempfile.TemporaryDirectory() as trial:
            wanted = self.probe()
            try:
                files = self.huggingface_files()
                write_export(trial, files, self.card)
                found = self.from_stored(convert_foreign(Foreign(trial))).probe()
                np.testing.assert_allclose(found, wanted, TOLERANCE, TOLERANCE)
            except (AssertionError, KeyError, UserError) as error:
                raise UserError(
                    "transformers would not give this model's results, so nothing was exported. Its format "
                    "has no place for a prompt, or for layers or a forward of your own; try format=onnx. "
                    + " ".join(str(error).split())[:300]
                ) from error
        write_export(output, files, self.card)

    def calibrated_weights(self, module: nn.Module, output_layer: str) -> dict[str, Tensor]:
        """For a format that has no temperature: the module's weights, with the output layer divided by it."""
        weights = {name: tensor.cpu().clone().contiguous() for name, tensor in module.state_dict().items()}
        for name in weights.keys() & {f"{output_layer}.weight", f"{output_layer}.bias"}:
            weights[name] /= self.temperature
        return weights

    def _words_read(self, words: list[Word], sides: int) -> tuple[np.ndarray, int]:
        tokenizer = self.tokenizer
        counts = [int((tokenizer.row(f" {word}")[2] != CONTROL).sum()) for _, word in words]
        owners = np.repeat(np.arange(len(words)), counts)
        room = tokenizer.max_length - int((tokenizer.row(("a", "a" * (sides - 1)))[2] == CONTROL).sum())
        owner_sides = np.array([side for side, _ in words], dtype=np.int64)[owners]
        read = np.unique(owners[kept_places(owner_sides, room, tokenizer.truncation)])
        return read, len(np.unique(owners)) - len(read)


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
