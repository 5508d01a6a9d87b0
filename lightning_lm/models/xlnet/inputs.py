"""The inputs of an XLNet and of its export: `ids`, `segments` and `mask`, padded on the left."""

from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer
from lightning_lm.tasks.classification.encoder import TextEncoder


def text_encoder(settings: XLNetSettings) -> TextEncoder:
    return TextEncoder.of_tokens(XLNetTokenizer(settings), settings, batch_size=16)
