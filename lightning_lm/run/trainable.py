"""All that a run asks of its module, with the answers for a module that gives none."""

import inspect
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lightning.pytorch import LightningDataModule, LightningModule

from lightning_lm.core.arguments import made_plain
from lightning_lm.core.loader import count_rows
from lightning_lm.core.module import BaseModule
from lightning_lm.core.plain import load_state
from lightning_lm.core.weights import stored_model
from lightning_lm.errors import UserError
from lightning_lm.run.objects import described
from lightning_lm.store.card import Card, withheld
from lightning_lm.store.families import PLAIN_FAMILY, resolve_class
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.runs import card_of_node

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Any LightningModule can offer these, as attributes and methods of the same name.
_HOOKS = (
    *("throughput_unit", "distributable", "few_shapes", "uses_gpu", "uses_gradients"),
    *("batch_units", "epochs_for", "memory_remedies", "complete_results", "sample_for_log"),
)
#: These are taken only from a `BaseModule`. In other modules such common names mean other things.
_OF_BASE_MODULE = ("monitor", "scores", "stored", "restore", "figures", "report_page")


def plain_card(node: dict[str, Any]) -> Card:
    """For the `model` node of a module that makes no card. Its defaults are there too, as code may change."""
    parameters = inspect.signature(resolve_class(node["_target_"])).parameters.values()
    defaults = {p.name: p.default for p in parameters if type(p.default) in (bool, int, float, str)}
    return card_of_node(withheld(made_plain(defaults | described(node, "model"))))


class Trainable:
    """A module as a run sees it. What the module offers takes the place of what is defined here."""

    #: What `batch_units` counts.
    throughput_unit = "samples"
    #: Whether several processes can train it.
    distributable = True
    #: False where the work stays on the CPU even if the Trainer has a GPU.
    uses_gpu = True
    #: False where no optimizer trains a network, so that there is nothing to compile or average.
    uses_gradients = True
    monitor = ("loss", "min")

    def __init__(self, module: LightningModule, card: Card | None = None) -> None:
        self.card = card or Card(PLAIN_FAMILY)
        self.module, is_family = module, isinstance(module, BaseModule)
        #: Whether its batches come in only a few shapes on a TPU, which compiles a program for each.
        self.few_shapes = not is_family
        self.scores: dict[str, dict[str, Any]] = {}
        names = (*_HOOKS, *_OF_BASE_MODULE) if is_family else _HOOKS
        vars(self).update({name: getattr(module, name) for name in names if hasattr(module, name)})

    def batch_units(self, batch: object) -> int:
        return count_rows(batch)

    def epochs_for(self, data: LightningDataModule | None, fine_tuning: bool) -> int:
        """The number that `trainer.max_epochs=auto` stands for."""
        raise UserError(f"{type(self.module).__name__} needs a number for trainer.max_epochs, not auto.")

    def memory_remedies(self, training: bool) -> list[str]:
        """Its own ways out of a lack of memory, each to follow an "Or". By default, those of its parts."""
        parts = (Trainable(part) for part in self.module.children() if isinstance(part, LightningModule))
        return [remedy for part in parts for remedy in part.memory_remedies(training)]

    def complete_results(
        self, data: LightningDataModule | None, results: dict[str, dict[str, Any]]
    ) -> dict[str, Any]:
        """At the end of a run, on its first process: add to each stage's `results`, and give more metrics."""
        return {}

    def sample_for_log(self) -> str | None:
        """Something to show when training ends."""
        return None

    def stored(self) -> StoredModel:
        return stored_model(self.module, replace(self.card, scores=[]))

    def restore(self, model: StoredModel) -> None:
        load_state(self.module, model, trust_code=True)

    def figures(self) -> dict[str, "Figure"]:
        return {}

    def report_page(self, name: str) -> bytes | None:
        """The latest validation or test as HTML. It may quote rows, so it stays out of the model folder."""
        return None
