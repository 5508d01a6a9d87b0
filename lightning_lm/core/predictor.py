"""A trained model that torch runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import nn

from lightning_lm.core.prediction import BasePredictor
from lightning_lm.core.prediction import Prediction as Prediction  # its home in the first release
from lightning_lm.core.sizes import bounded
from lightning_lm.errors import UserError, check_choice
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel


class Predictor(BasePredictor):
    """Raw input to result, without Lightning. A family supplies `build_network` and the verbs it supports."""

    def __init__(self, network: nn.Module, card: Card, forward: Callable[..., Any] | None = None) -> None:
        """`forward` stands in for calling the network, so that a subclass's own `forward` is what runs."""
        self.network = network
        self.card = card
        self.forward = forward or network
        self.compute_dtype: torch.dtype | None = None

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> nn.Module:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        try:
            with bounded(cls, model.card.arguments, model.weights):
                network = cls.build_network(model.card.arguments)
            network.load_state_dict(model.network_weights)
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"The card does not fit its weights: {' '.join(str(error).split())}") from error
        return cls(network.eval(), model.card)

    def to(self, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None) -> Self:
        """Move the network. A half `dtype` means autocast: the weights stay in fp32."""
        if isinstance(dtype, str):
            check_choice("dtype", dtype, ("float32", "float64", "float16", "bfloat16"))
            dtype = torch.__dict__[dtype]
        if isinstance(dtype, torch.dtype):
            half = dtype.itemsize == 2
            self.compute_dtype = dtype if half else None
            self.whole.to(torch.float32 if half else dtype)
        if device is not None:
            self.whole.to(device)
        return self

    @property
    def whole(self) -> nn.Module:
        """The network, or the module around it: a subclass may have layers of its own."""
        return self.forward if isinstance(self.forward, nn.Module) else self.network

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.compute_dtype) if self.compute_dtype else nullcontext()
