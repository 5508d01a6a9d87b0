"""From a model that torch runs to its ONNX export, which is checked against it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lightning_lm.core.export import int8 as quantization
from lightning_lm.core.export.exported import Exported, OnnxPredictor
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_choice, import_extra
from lightning_lm.io import storage
from lightning_lm.store.folder import weights_digest
from lightning_lm.store.graphs import Graph, card_metadata

log = logging.getLogger(__name__)
TOLERANCE = 2e-3
LARGEST_FILE = 2**31 - 1  # protobuf's limit


class Exportable(OnnxPredictor, Predictor):
    """A family supplies `onnx_model`, `probe` and the class that runs the result."""

    exported_class: type[Exported] | None = None

    def onnx_model(self) -> Any:
        raise NotImplementedError

    def onnx_metadata(self) -> dict[str, str]:
        """What another runtime needs in order to prepare the inputs and read the output."""
        return {}

    def refuse_own_forward(self) -> None:
        """For a graph that is written by hand, and so cannot follow a subclass's code."""
        if not type(self.whole).forward.__module__.startswith("lightning_lm."):
            raise UserError(
                f"{type(self.whole).__name__} has its own forward, which the ONNX graph of the family "
                f"{self.card.family} cannot follow. Use the model without ONNX and int8."
            )

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """On the CPU and without autocast, as the export will run."""
        device, self.compute_dtype, compute_dtype = self.device, None, self.compute_dtype
        try:
            with torch.inference_mode(False), torch.no_grad():
                self.to("cpu")
                yield
        finally:
            self.to(device, compute_dtype)

    def exported(self) -> Exported:
        if self.exported_class is None:
            raise self.cannot("be exported to ONNX")
        onnx = import_extra("onnx", "onnx")
        if sum(tensor.nbytes for tensor in self.whole.state_dict().values()) > LARGEST_FILE:
            raise UserError("This model has over 2 GB of weights, which is more than one ONNX file holds.")
        with self.exporting():
            model, wanted = self.onnx_model(), self.probe()
        onnx.helper.set_model_props(model, self.onnx_metadata() | card_metadata(self.card))
        exported = self.exported_class(Graph(model.SerializeToString(), "The export"))
        try:
            np.testing.assert_allclose(exported.probe(), wanted, TOLERANCE, TOLERANCE, equal_nan=False)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UserError(
                "The ONNX graph does not give the model's results, so it was not kept. Code of your own may "
                f"depend on the input's size, or lie outside forward. {' '.join(str(error).split())[:300]}"
            ) from error
        return exported

    @cached_property
    def in_int8(self) -> Exported:
        if self.exported_class is None:
            raise self.cannot("run in int8")

        def make() -> bytes:
            return self.exported().int8_content()

        has_own_code = self.card.model_class or self.card.objects  # which no digest would cover
        return self.exported_class(
            Graph(make() if has_own_code else quantization.cached(self.digest(), make))
        )

    def digest(self) -> str:
        """All that an int8 model depends on."""
        return repr((self.whole, self.card, weights_digest(self.whole.state_dict())))

    def export_onnx(self, output: storage.Location, *, int8: bool = False) -> None:
        """One file with the graph, the card and the vocabulary, which `lightning_lm.load` runs without torch.

        Args:
            int8: Store and compute the large layers in 8 bits.
        """
        check_choice("value of int8", int8, (True, False))
        exported = self.exported()
        if int8:
            exact, exported = exported, type(exported)(Graph(exported.int8_content(), "The int8 export"))
            change = np.abs(exported.probe() - exact.probe())
            log.info("On a few trial inputs, int8 changes an output by at most %.2g.", change.max())
        storage.write_bytes(output, exported.graph.content)
