"""What every model folder of the transformers library has in common. Nothing here imports that library."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import safetensors.torch
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.outputs import atomic_folder
from lightning_lm.io.storage import Location
from lightning_lm.store.card import CARD, Card
from lightning_lm.store.foreign import Foreign
from lightning_lm.store.pickles import read_pickle
from lightning_lm.store.readme import readme_for

CONFIG, TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
#: A config's key for the arguments that transformers has no place for, so that an export comes back whole.
OUR_KEY = "lightning_lm"
OUR_ARGUMENTS = ("max_length", "truncation", "pairs", "thresholds", "unescape_html", "lower_capitals")
_PROBLEMS = {"regression": "regression", "multilabel": "multi_label_classification"}
#: By name, the bytes of a file or the object in a JSON file.
Files = Mapping[str, bytes | Mapping[str, Any]]


def read_json(source: Foreign, name: str) -> dict[str, Any]:
    """The object in one of the folder's files; empty if there is no such file."""
    if name not in source.names:
        return {}
    where = storage.join(source.location, name)
    try:
        content = json.loads(storage.read_bytes(where))
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{where} does not hold a JSON object.")
    return content


def _read_safetensors(location: str) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(storage.read_bytes(location))
    except safetensors.SafetensorError as error:
        raise UserError(f"{location} is not a safetensors file, or it is cut short: {error}") from error


def read_weights(source: Foreign) -> dict[str, Tensor]:
    readers: dict[str, Callable[[str], Any]] = {"model.safetensors": _read_safetensors}
    for name, read in (readers | {"pytorch_model.bin": read_pickle}).items():
        shards = set(read_json(source, f"{name}.index.json").get("weight_map", {}).values())
        files = [file for file in source.names if file == name or file in shards]
        if files:
            return {k: v for file in files for k, v in read(storage.join(source.location, file)).items()}
    raise UserError(f"{source.location} has neither model.safetensors nor pytorch_model.bin.")


def classifies(config: Mapping[str, Any]) -> bool:
    """False if the config says that its head does another job, such as tagging or multiple choice."""
    return all(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ())


def task_arguments(config: Mapping[str, Any], outputs: int) -> dict[str, Any]:
    """`labels`, `task` and what else an export noted, for a head with that many outputs."""
    names = {int(number): str(name) for number, name in (config.get("id2label") or {}).items()}
    # LABEL_0 is what transformers calls a class that was never named: in the data it was 0.
    labels = [names.get(number, str(number)).removeprefix("LABEL_") for number in range(outputs)]
    task = {1: "regression", 2: "binary"}.get(outputs, "multiclass")
    if config.get("problem_type") == _PROBLEMS["multilabel"]:
        task = "multilabel"
    elif config.get("problem_type") == _PROBLEMS["regression"] and outputs > 1:
        raise UserError(f"This model predicts {outputs} numbers, and a regression here has one.")
    noted = {name: value for name, value in config.get(OUR_KEY, {}).items() if name in OUR_ARGUMENTS}
    return {"labels": ["value"] if labels == ["0"] else labels, "task": task, **noted}


def task_config(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `task_arguments`."""
    return {
        "id2label": dict(enumerate(arguments["labels"])),
        "label2id": {name: number for number, name in enumerate(arguments["labels"])},
        "problem_type": _PROBLEMS.get(arguments["task"], "single_label_classification"),
        OUR_KEY: {name: arguments[name] for name in OUR_ARGUMENTS if arguments.get(name) is not None},
    }


def tokenizer_config(max_length: int, truncation: str, segmented: bool) -> dict[str, Any]:
    """transformers cannot keep both ends of a long text, so there "both" keeps the head."""
    return {
        "model_max_length": max_length,
        "truncation_side": "left" if truncation == "tail" else "right",
        "model_input_names": ["input_ids", *["token_type_ids"] * segmented, "attention_mask"],
    }


def write_export(output: Location, files: Files, card: Card) -> None:
    _check_replaceable(output, files)
    with atomic_folder(output, last=CONFIG) as staged:
        for name, content in {**files, **readme_for(card, output, "transformers")}.items():
            content = (
                content if isinstance(content, bytes) else (json.dumps(content, indent=2) + "\n").encode()
            )
            storage.write_bytes(storage.join(staged, name), content)


def _check_replaceable(output: Location, names: Collection[str]) -> None:
    # An older tokenizer.json, say, would win over the vocabulary that is written now.
    model_files = (".json", ".bin", ".safetensors", ".model", CARD)
    for name in storage.names_in(output):
        if name not in names and name.endswith(model_files):
            raise UserError(f"{output} holds {name}, which is no part of this export. Choose a new folder.")
