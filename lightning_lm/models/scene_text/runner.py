"""Running a recognizer's network in torch, whole or with its first stages in int8."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_lm.core.export.exportable import cached_int8
from lightning_lm.core.export.tracing import trace
from lightning_lm.core.runner import TorchRunner
from lightning_lm.errors import UserError
from lightning_lm.io.images import read_image
from lightning_lm.models.scene_text.decoder import Decoder
from lightning_lm.models.scene_text.greedy import Decoded
from lightning_lm.models.scene_text.heads import AttentionHead, CTCHead
from lightning_lm.models.scene_text.int8 import quantized
from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.signatures import keywords
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph


class RecognizerRunner(TorchRunner):
    """Maps `images` to logits. A `bias` [classes] steers a head that chooses as it goes."""

    network: SceneTextNetwork

    def outputs(self, batch: dict[str, Tensor]) -> Tensor:
        if "bias" in batch and "bias" not in (keywords(self.module.forward) or {"bias"}):
            raise UserError(
                f"For allow=, {type(self.module).__name__}.forward must take bias and pass it to the network."
            )
        batch = self._like_weights(batch)
        return self.module(batch.pop("images"), **batch)

    def _like_weights(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(next(self.network.parameters())) for name, tensor in batch.items()}

    def decoder(self) -> Decoder:
        network, head = self.network, self.network.head
        kind = {CTCHead.decode: "ctc", AttentionHead.decode: "attention"}.get(type(head).decode, "own")
        return Decoder(network.preprocess, network.charset, kind, head.reserved, network.search, self._decode)

    def _decode(self, logits: np.ndarray) -> Decoded:
        return self.network.head.decode(self.tensors(logits, self.device))

    def int8_encoder(self, card: Card) -> Graph:
        """The first three stages. The head stays in torch, where attention can stop early and take a bias."""
        self.refuse_own(
            "forward", "int8=true", "Export the model with int8=true, and predict with the export."
        )

        def make() -> bytes:
            with self.exporting():
                model = self.traced(self.network.encode, "frames")
            return quantized(model, self.network.preprocess).SerializeToString()

        return cached_int8("frames", self, card, make)

    def after(self, encoder: Graph, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """The head's logits for the frames of `int8_encoder`."""
        bias = {name: array for name, array in arrays.items() if name == "bias"}

        def logits(batch: dict[str, Tensor]) -> Tensor:
            batch = self._like_weights(batch)
            return self.network.head(batch.pop("frames"), **batch)

        return self.run(
            logits, {"frames": encoder({"images": np.ascontiguousarray(arrays["images"])}), **bias}
        )

    @torch.no_grad()
    def rectified(self, image: Image.Image) -> Image.Image:
        images = to_batch([self.network.preprocess(image)]).to(next(self.network.parameters()))
        pixels = self.network.rectifier(images)[0].permute(1, 2, 0)
        return read_image(((pixels + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy())

    def traced(self, function: Callable[[Tensor], Tensor], output: str) -> Any:
        shape = self.network.preprocess
        # The exporter takes a tenth of a second for each of the example's frames in an LSTM.
        width = min(shape.height, shape.width) if shape.any_width else shape.width
        example = {"images": torch.zeros(3, shape.in_channels, shape.height, width)}
        axes = {0: "batch", 3: "width"} if shape.any_width else {0: "batch"}
        return trace(
            self.module, lambda batch: function(batch["images"]), example, {"images": axes}, [output]
        )

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """A graph takes all of the attention head's steps."""
        head: Any = self.network.head
        head.stop_early = False
        try:
            with super().exporting():
                yield
        finally:
            head.stop_early = True
