"""The settings of every text classifier, and of those on a transformer."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from lightning_lm.core.settings import FITTED, TRAINING, ModelSettings, Probability
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.labels import Labels


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


#: Inverse strengths of a penalty. One number counts as a list of one.
CValues = Annotated[list[PositiveFloat], Field(min_length=1), BeforeValidator(listed)]


class ClassifierSettings(ModelSettings):
    positional: ClassVar[tuple[str, ...]] = ()

    labels: list[Annotated[str, BeforeValidator(str)]] | None = None
    """The class names in output order; for regression, the target's name. A pretrained model has none."""
    task: Literal["binary", "multiclass", "multilabel", "regression"] | None = None
    """`for_data` finds the task and the labels in the data."""
    class_weights: list[float] | Literal["balanced"] | None = None
    """One for each class, or "balanced". For several labels, the weight of a positive."""
    tune_thresholds: Annotated[bool | Literal["auto"], FITTED] = False
    """Choose `thresholds` at each validation. "auto" chooses them so that rare classes are found, and
    monitors `f1_macro`; `for_data` turns it off where no class is rare."""
    thresholds: Annotated[list[Probability] | None, FITTED] = None
    """The probability above which a row is positive: one, or one for each of several labels. Of several
    classes, the one whose probability is the largest multiple of its threshold wins."""
    calibrate: bool = False
    """Fit `calibration_temperature` at each validation."""
    calibration_temperature: Annotated[float, Field(ge=1e-6), FITTED] = 1.0
    """What the logits are divided by before they become probabilities."""
    unescape_html: bool = False
    """Read HTML's entities as their characters. `for_data` turns it on."""
    freeze_backbone: Annotated[bool, TRAINING] = False
    """Train only the head."""

    @property
    def classes(self) -> Labels:
        """`labels` and `task`, with what either leaves open filled in."""
        return Labels.checked(self.labels, self.task)

    @property
    def answers_neutral(self) -> bool:
        """Whether a row between two thresholds is "neutral"."""
        return False

    @model_validator(mode="after")
    def _fits_the_classes(self) -> Self:
        classes = self.classes
        task, count = classes.task, len(classes.names)
        if task == "regression" and (self.tune_thresholds is True or self.thresholds):
            raise UserError("Thresholds apply to classes, and this task is a regression.")
        allowed = {"binary": (1, 2), "multiclass": (count,)}.get(task, (1, count))
        if self.thresholds is not None and len(self.thresholds) not in allowed:
            wanted = "one number" if task == "binary" else f"{count} numbers, in the order of the labels"
            raise UserError(f"thresholds must be a list of {wanted}.")
        miscounted = isinstance(self.class_weights, list) and len(self.class_weights) != count
        if miscounted or (self.class_weights and task == "regression"):
            raise UserError(f"class_weights must be 'balanced' or {count} numbers, and needs classes.")
        return self


class TransformerSettings(ClassifierSettings):
    max_length: Annotated[int, Field(ge=8)] = 512
    """The most tokens of a row, control tokens included."""
    truncation: Literal["head", "tail", "both"] = "head"
    """What stays of a longer row: its head, its tail, or both ends."""
    pairs: bool | None = None
    """Whether a row is two texts. `for_data` finds it from the columns."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each layer's learning rate, as a share of that of the layer above it."""
    head_lr_scale: NonNegativeFloat = 1.0
    """The learning rate of the output layer, which starts untrained, as a multiple of the optimizer's."""
    activation_checkpointing: bool = False
    """Keep only each layer's input, and compute the rest again for its gradient."""
    lora: Annotated[dict[Literal["rank"], PositiveInt | None] | None, TRAINING] = None
    """`rank`: freeze the encoder, and train the head and a LoRA adapter of this rank on each linear layer."""

    @property
    def lora_rank(self) -> int | None:
        return (self.lora or {}).get("rank")

    @model_validator(mode="after")
    def _trains_its_adapter(self) -> Self:
        if self.lora_rank and self.freeze_backbone:
            raise UserError("model.freeze_backbone trains only the head. Leave it out, or model.lora.rank.")
        return self
