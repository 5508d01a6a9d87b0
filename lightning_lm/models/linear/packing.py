"""An encoder's card as one file of the model that holds it."""

import io
import zipfile

from lightning_lm.errors import UserError
from lightning_lm.store.card import CARD, Card
from lightning_lm.store.upgrade import upgrade_card


def pack_card(card: Card) -> bytes:
    """A zip archive of the card, and of each argument that is a file, such as a tokenizer."""
    files = {name: value for name, value in card.arguments.items() if isinstance(value, bytes)}
    plain = {name: value for name, value in card.arguments.items() if name not in files}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, value in {CARD: Card(card.family, plain).to_yaml().encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), value)  # without a date, so that runs repeat exactly
    return content.getvalue()


def unpack_card(content: bytes) -> Card:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            plain = [entry for entry in archive.infolist() if entry.compress_type == zipfile.ZIP_STORED]
            files = {entry.filename: archive.read(entry) for entry in plain}
        card = Card.from_yaml(files.pop(CARD), "encoder.zip")
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError("The model's encoder.zip does not hold a card.") from error
    card.arguments |= files
    return upgrade_card(card)
