"""ONNX exports: one file that holds a graph and, in its metadata, the card. Nothing here imports torch."""

import base64
import os
import re
import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_lm.errors import UserError, check_at_least, import_extra
from lightning_lm.io import storage
from lightning_lm.store.card import Card
from lightning_lm.store.upgrade import upgrade_card

CARD_KEY = "lightning_lm.card"
#: Before the name of an argument that is a file, such as a tokenizer. The value is in base64.
FILE_KEY = "lightning_lm.file."
INT8_KEY = "lightning_lm.int8"


class Graph:
    """An ONNX model in ONNX Runtime, on the CPU. By default it uses as many threads as torch would."""

    def __init__(self, content: bytes, where: str = "The graph", threads: int | None = None) -> None:
        onnxruntime = import_extra("onnxruntime", "onnx")
        self.content, self.where, self.threads = content, where, threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or _usual_threads(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Python needs the cores next.
        # This pass would give a first pooling whole numbers with channels first, which takes 5 times as long.
        passes = {"disabled_optimizers": ["QDQPropagationTransformer"]}
        try:
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], **passes)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            reason = " ".join(str(error).split())[:300]
            raise UserError(f"{where} is damaged, or is no model that ONNX Runtime runs. {reason}") from error
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.inputs: list[str] = [each.name for each in self.session.get_inputs()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.content, self.where, self.threads)

    def __call__(self, arrays: dict[str, np.ndarray]) -> np.ndarray:
        """The first output. Arrays that are no input are left out."""
        return self.session.run(None, {name: arrays[name] for name in self.inputs})[0]

    @cached_property
    def card(self) -> Card:
        card = Card.from_yaml(self.metadata[CARD_KEY].encode(), f"The card in {self.where}")
        for key, value in self.metadata.items():
            if key.startswith(FILE_KEY):
                card.arguments[key.removeprefix(FILE_KEY)] = base64.b64decode(value)
        return upgrade_card(card)


def _usual_threads() -> int:
    """0 leaves the choice to ONNX Runtime."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)


def card_metadata(card: Card) -> dict[str, str]:
    files = {name: value for name, value in card.arguments.items() if isinstance(value, bytes)}
    plain = {name: value for name, value in card.arguments.items() if name not in files}
    metadata = {FILE_KEY + name: base64.b64encode(value).decode() for name, value in files.items()}
    return {CARD_KEY: replace(card, arguments=plain, files={}, hub=None, convert={}).to_yaml(), **metadata}


def open_export(checkpoint: storage.Location, threads: int | None = None) -> Graph | None:
    """None for anything but our own export, so also for another program's ONNX file."""
    name = os.fspath(checkpoint)
    if not name.lower().endswith(".onnx") or os.path.isdir(name) or re.match("hf:(?!//)", name):
        return None
    if not storage.exists(name):
        raise UserError(f"The checkpoint '{name}' does not exist.")
    if threads is not None:
        check_at_least(1, **{"hardware.threads": threads})
    graph = Graph(storage.read_bytes(name), name, threads)
    if CARD_KEY in graph.metadata:
        return graph
    if graph.metadata.keys() & {"skip_last_byte", "reserved_classes"}:
        raise UserError(f"{name} was exported by an earlier release, and holds no card. Export it again.")
    return None
