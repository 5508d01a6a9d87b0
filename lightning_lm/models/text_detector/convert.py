"""A DBNet in ONNX, or the folder that holds one."""

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.models.text_detector.settings import TextDetectorSettings
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign


def convert(source: Foreign) -> StoredModel | None:
    files = [storage.join(source.location, name) for name in source.names] or [source.location]
    graphs = [file for file in files if file.lower().endswith(".onnx")]
    if not graphs:
        return None
    if len(graphs) > 1:
        raise UserError(f"{source.location} holds {len(graphs)} ONNX files. Name the text detector's.")
    from lightning_lm.models.text_detector.paddle import OnnxNetwork

    OnnxNetwork(graph := storage.read_bytes(graphs[0]))
    arguments = TextDetectorSettings(onnx=graph).card_arguments()
    return StoredModel(Card("text_detector", arguments, task="text detection"), {})
