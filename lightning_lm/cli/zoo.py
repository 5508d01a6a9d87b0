"""`zoo`: the table of pretrained models, or one model's card."""

import shutil
import sys
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.store.card import Card
from lightning_lm.store.zoo import zoo_card, zoo_names


def _size(card: Card) -> str:
    size = sum(entry.get("size", 0) for entry in card.files.values())
    on_hub = card.hub or card.adapter.get("base", "").startswith("hf:")
    remote = on_hub or any("url" in entry for entry in card.files.values())
    notes = []
    if size:
        notes.append(f"{size / 1e6:.1f} MB" if size < 1e7 else f"{size / 1e6:.0f} MB")
    if remote:
        notes.append("download")
    return ", ".join(notes)


def _scores(card: Card) -> str:
    """The first metric on each data set."""
    lines = []
    for entry in card.scores:
        name, value = next(((k, v) for k, v in entry.items() if isinstance(v, float)), (None, None))
        lines += [f"{entry.get('data')}: {name} {value:.3f}"] if name else []
    return "\n".join(lines)


def _card(name: str) -> Card:
    """A zoo model's is read alone, with no download."""
    if name in zoo_names() and not storage.exists(name):
        return zoo_card(name)
    from lightning_lm.store.graphs import open_export
    from lightning_lm.store.loader import open_model

    card = (open_export(name) or open_model(name)).card
    return replace(card, arguments={k: v for k, v in card.arguments.items() if not isinstance(v, bytes)})


def run(arguments: list[str]) -> None:
    if len(arguments) > 1:
        raise UserError("zoo takes one name, or none.")
    if arguments:
        print(_card(arguments[0]).to_yaml(), end="")
        return
    table = Table("name", "task", "size", "scores", "licence", box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for name in zoo_names():
        card = zoo_card(name)
        table.add_row(*map(Text, (name, card.task, _size(card), _scores(card), card.license or "")))
    Console(width=shutil.get_terminal_size().columns if sys.stdout.isatty() else 200).print(table)
