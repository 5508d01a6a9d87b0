"""`lightning_lm.from_pretrained`."""

from typing import Any

from lightning_lm.core.loading import pretrained_class
from lightning_lm.core.module import BaseModule
from lightning_lm.signatures import check_keywords
from lightning_lm.store.base_model import open_base


def from_pretrained(
    checkpoint: str,
    *,
    model_class: str | None = None,
    labels: list[str] | None = None,
    freeze_backbone: bool = False,
    optimizer: dict[str, Any] | None = None,
    schedule: dict[str, Any] | None = None,
    arguments: dict[str, Any] | None = None,
) -> BaseModule:
    """The module of any checkpoint's family, ready to train. LightningCLI takes this function as `--model`.

    Args:
        checkpoint: A path or URL, a zoo name, or `hf:OWNER/NAME`.
        model_class: Another class than the family's own, as `package.module.Class`.
        labels: A classifier's classes. Where they are not the checkpoint's, its output layer starts afresh.
        freeze_backbone: Train only the head.
        optimizer: As for `BaseModule`.
        schedule: As for `BaseModule`.
        arguments: Any other constructor arguments, in place of the card's.
    """
    model = open_base(checkpoint)
    kind = pretrained_class(model.card, model_class)
    given: dict[str, Any] = {"optimizer": optimizer, "schedule": schedule}
    if freeze_backbone:
        given["freeze_backbone"] = True
    if labels is not None:
        given |= {"labels": labels, "task": None, "thresholds": None}
    given |= arguments or {}
    check_keywords(kind, given)
    return kind.from_stored(model, checkpoint, **given)
