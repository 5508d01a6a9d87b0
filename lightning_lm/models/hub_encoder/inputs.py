"""The inputs of a Hub encoder and of its export: `ids`, `segments` and `mask`, padded on the right."""

from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import HubTokenizer
from lightning_lm.tasks.classification.encoder import TextEncoder


def text_encoder(settings: HubSettings) -> TextEncoder:
    return TextEncoder.of_tokens(HubTokenizer(settings), settings)
