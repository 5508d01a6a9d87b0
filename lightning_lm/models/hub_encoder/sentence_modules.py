"""What a sentence-transformers folder adds to its encoder. What cannot be equalled is refused."""

import json
import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.models.hub_encoder.pooling import ACTIVATIONS
from lightning_lm.store.foreign import Foreign
from lightning_lm.store.huggingface import CONFIG, read_json, read_weights

#: Each mode's flag in a pooling config, in the order in which their vectors are joined.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass
class SentenceModules:
    #: The arguments of `Pooling`, and its weights.
    pooling: dict[str, Any]
    weights: dict[str, Tensor]
    #: What is put before every text.
    prompt: str
    lowercase: bool
    max_length: int | None


def read_modules(source: Foreign) -> SentenceModules | None:
    if "modules.json" not in source.names:
        return None
    try:
        return _read(source)
    except (ValueError, KeyError, TypeError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"The sentence-transformers files of {source.location} lack {error}.") from error


def _read(source: Foreign) -> SentenceModules:
    listed = json.loads(storage.read_bytes(storage.join(source.location, "modules.json")))
    kinds = [module["type"].rpartition(".")[2] for module in listed]
    if not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", " ".join(kinds)):
        raise _unsupported(source, f"the modules {', '.join(kinds)}")
    folders = [Foreign(storage.join(source.location, module["path"])) for module in listed]
    model, pooling = read_json(source, "config_sentence_transformers.json"), _config(folders[1])
    prompt = model["prompts"][name] if (name := model.get("default_prompt_name")) else ""
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(source, "a pooling that leaves out its prompt")
    modes = pooling.get("pooling_mode") or [mode for mode, flag in _FLAGS.items() if pooling.get(flag)]
    dense = [folder for kind, folder in zip(kinds, folders, strict=True) if kind == "Dense"]
    arguments = {
        "modes": [modes] if isinstance(modes, str) else modes or ["mean"],
        "normalize": "Normalize" in kinds,
        "dense": [_dense_layer(folder) for folder in dense],
        "width": model.get("truncate_dim"),
    }
    weights = {
        f"dense.{number}.0.{name.removeprefix('linear.')}": tensor
        for number, folder in enumerate(dense)
        for name, tensor in read_weights(folder).items()
    }
    encoder = read_json(source, "sentence_bert_config.json")
    lowercase, max_length = encoder.get("do_lower_case", False), encoder.get("max_seq_length")
    return SentenceModules(arguments, weights, prompt, lowercase, max_length)


def _config(folder: Foreign) -> dict[str, Any]:
    if CONFIG not in folder.names:
        raise UserError(f"{storage.join(folder.location, CONFIG)} is missing. Copy the whole model folder.")
    return read_json(folder, CONFIG)


def _dense_layer(folder: Foreign) -> dict[str, Any]:
    config = _config(folder)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    ends = {config.get("module_input_name"), config.get("module_output_name")} - {None, "sentence_embedding"}
    if activation not in ACTIVATIONS or ends or config.get("use_residual"):
        raise _unsupported(folder, f"a Dense module with {config}")
    shape = [config["in_features"], config["out_features"], config.get("bias", True)]
    return {"shape": shape, "activation": activation}


def _unsupported(source: Foreign, what: str) -> UserError:
    return UserError(
        f"{source.location} has {what}, so its vectors here would not be those of sentence-transformers. "
        "To use its encoder alone, give a copy of its folder without modules.json."
    )
