"""What a run needs of its module, and the same for a LightningModule that is not one of ours."""

from typing import TYPE_CHECKING, Any, ClassVar

from lightning.pytorch import LightningModule

from lightning_lm.core.arguments import import_name
from lightning_lm.core.loader import count_rows
from lightning_lm.core.module import BaseModule
from lightning_lm.core.weights import set_weights, stored_model
from lightning_lm.store.card import Card
from lightning_lm.store.families import PLAIN_FAMILY
from lightning_lm.store.folder import StoredModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PlainModule:
    """Answers for any LightningModule as `BaseModule` does for ours. Its scores are what it logs."""

    throughput_unit: ClassVar[str] = "samples"
    distributable: ClassVar[bool] = True
    few_shapes: ClassVar[bool] = True
    uses_gpu: ClassVar[bool] = True
    monitor = ("loss", "min")

    def __init__(self, module: LightningModule) -> None:
        self.module = module
        self.scores: dict[str, dict[str, Any]] = {}

    def stored(self) -> StoredModel:
        return stored_model(self.module, Card(PLAIN_FAMILY, model_class=import_name(self.module)))

    def restore(self, model: StoredModel) -> None:
        set_weights(self.module, model.weights)

    def batch_units(self, batch: object) -> int:
        return count_rows(batch)

    def memory_remedies(self, training: bool) -> list[str]:
        return []

    def complete_results(self, data: object, results: dict[str, dict[str, Any]]) -> dict[str, Any]:
        return {}

    def figures(self) -> dict[str, "Figure"]:
        return {}

    def sample(self) -> str | None:
        return None


Trainable = BaseModule | PlainModule


def trainable(module: LightningModule) -> Trainable:
    return module if isinstance(module, BaseModule) else PlainModule(module)
