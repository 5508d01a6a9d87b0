"""A trained model, ready to use: a task that holds a runner. Importing this imports no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from lightning_lm.core.prediction import Inputs, text_inputs
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.outputs import guarded, paths_in
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph

if TYPE_CHECKING:
    import torch
    from torch import nn

    from lightning_lm.core.runner import TorchRunner
    from lightning_lm.store.folder import StoredModel

#: The methods that only some predictors have, and how a refusal words each.
_ACTIONS = {
    "predict": "predict",
    "embed": "give features",
    "generate": "generate text",
    "explain": "explain its results",
}


class UnsupportedError(UserError, AttributeError):
    """Also an AttributeError, so that `hasattr` and a Protocol tell what a predictor offers."""


class Predictor:
    """Raw input to result, without Lightning. A family supplies `build_network` and the verbs it supports.

    Those are `predict`, `embed`, `generate`, `explain` and `export_FORMAT`. Their keyword options are also
    the keys that the verbs accept on the command line.

    Args:
        network: The plain network, or an export's graph.
        forward: The module around the network, so that a subclass's own `forward` is what runs.
    """

    #: The fields of `Prediction` that this model fills.
    fields: tuple[str, ...] = ("prediction", "confidence")
    #: How many rows of a file `predict` is given at once.
    rows_per_call: int = 2048

    def __init__(self, network: Any, card: Card, forward: "nn.Module | None" = None) -> None:
        self.network, self.card, self.forward = network, card, forward or network
        #: From arrays to outputs.
        self.runner: TorchRunner | Graph = network if isinstance(network, Graph) else self.build_runner()

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> "nn.Module":
        raise NotImplementedError

    def build_runner(self) -> "TorchRunner":
        from lightning_lm.core.runner import TorchRunner

        return TorchRunner(self.network, self.forward)

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        return cls(graph, graph.card)

    @classmethod
    def from_stored(cls, model: "StoredModel") -> Self:
        from lightning_lm.core.sizes import size_guard

        try:
            with size_guard(cls, model.weights):
                network = cls.build_network(model.card.arguments)
            network.load_state_dict(cls.weights_for(network, model))
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(f"The card does not fit its weights: {' '.join(str(error).split())}") from error
        return cls(network.eval(), model.card)

    @classmethod
    def weights_for(cls, network: Any, model: "StoredModel") -> "dict[str, torch.Tensor]":
        """Every tensor of the network, and no other."""
        return model.network_weights

    def to(
        self, device: "str | torch.device | None" = None, dtype: "str | torch.dtype | None" = None
    ) -> Self:
        """Move the network. A half `dtype` means autocast: the weights stay in fp32."""
        self.torch_runner("change its device or precision").to(device, dtype)
        return self

    @property
    def device(self) -> "str | torch.device":
        return "cpu" if isinstance(self.runner, Graph) else self.runner.device

    def torch_runner(self, action: str) -> "TorchRunner":
        """The runner, for an `action` that an export cannot take."""
        if isinstance(self.runner, Graph):
            raise self.cannot(action)
        return self.runner

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        """The inputs in a file; by default, its text column."""
        return text_inputs(source, options)

    def fields_for(self, options: dict[str, Any]) -> tuple[str, ...]:
        """The fields that `predict` fills with these options."""
        return self.fields

    def exporter(self, format: str) -> Callable[..., None]:
        """The method `export_FORMAT(output, **options)`."""
        formats = [name.removeprefix("export_") for name in dir(type(self)) if name.startswith("export_")]
        if not formats:
            raise self.cannot("be exported")
        check_choice("export format", format, formats)
        return getattr(self, f"export_{format}")

    def export(self, format: str, output: Location, **options: Any) -> None:
        with guarded(output, True, paths_in(options.get(key) for key in ("input", "names"))):
            self.exporter(format)(output, **options)

    def cannot(self, action: str) -> UserError:
        if isinstance(self.runner, Graph):
            return UserError(f"An export cannot {action}. Use the model that it came from.")
        offered = ", ".join(name for name in _ACTIONS if name in dir(type(self)))
        return UserError(f"A model of the family {self.card.family} cannot {action}. It can: {offered}.")

    if not TYPE_CHECKING:  # or mypy would take every name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name in _ACTIONS:
                raise UnsupportedError(str(self.cannot(_ACTIONS[name])))
            return super().__getattribute__(name)
