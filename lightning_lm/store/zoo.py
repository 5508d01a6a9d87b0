"""The cards that ship with the package."""

import fnmatch
from pathlib import Path

from lightning_lm.errors import check_choice
from lightning_lm.io.bundled import bundled
from lightning_lm.store.card import CARD, Card

#: The detector that a recognizer takes, and the recognizer that scores a detector, unless others are named.
DETECTOR, RECOGNIZER = "text-detector-base", "scene-text-base"


def zoo_names() -> list[str]:
    return sorted(card.parent.name for card in bundled("zoo").glob(f"*/{CARD}"))


def list_models(pattern: str = "*") -> list[str]:
    """The names of the zoo's models that match a shell pattern, such as `"*sentiment*"`."""
    return fnmatch.filter(zoo_names(), pattern)


def zoo_folder(name: str) -> Path:
    check_choice("zoo model", name, zoo_names())
    return bundled("zoo") / name


def zoo_card(name: str) -> Card:
    path = zoo_folder(name) / CARD
    return Card.from_yaml(path.read_bytes(), str(path))
