"""Model folders of the transformers library, other than XLNet's."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.models.hub_encoder.network import build_config, output_layer, position_limit
from lightning_lm.models.hub_encoder.pooling import POOLING_KEY
from lightning_lm.models.hub_encoder.sentence_modules import read_modules
from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import PROMPT_KEY
from lightning_lm.store import huggingface
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign

_OF_THE_HEAD = ("id2label", "label2id", "num_labels", "problem_type", "architectures", huggingface.OUR_KEY)


def convert(source: Foreign) -> StoredModel | None:
    settings = huggingface.read_json(source, huggingface.CONFIG)
    if settings.get("model_type") in (None, "xlnet"):
        return None
    modules = read_modules(source)
    model, missing, tokenizer = _load(source, build_config(settings))
    body = f"{model.base_model_prefix}."  # Its pooler, where it has one, serves only the head.
    if lacking := sorted(name for name in missing if name.startswith(body) and ".pooler." not in name):
        raise UserError(
            f"{source.location} lacks {len(lacking)} tensors of a {type(model).__name__}, such as "
            f"{lacking[0]}. Only its head may be missing. Merge a peft adapter before you save the model."
        )
    weights = {f"model.{name}": tensor for name, tensor in model.state_dict().items() if name not in missing}
    stored = {k: v for k, v in model.config.to_diff_dict().items() if k not in _OF_THE_HEAD}
    pad_ids = (model.config.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
    stored["pad_token_id"] = next(number for number in pad_ids if number is not None)
    max_length, backend = min(512, position_limit(model) or 512), tokenizer.backend_tokenizer
    if "do_lower_case" not in huggingface.read_json(source, huggingface.TOKENIZER_CONFIG):
        _keep_capitals(backend)
    if modules:
        stored |= {POOLING_KEY: modules.pooling, PROMPT_KEY: modules.prompt}
        weights |= {f"pooling.{name}": tensor for name, tensor in modules.weights.items()}
        max_length = modules.max_length or min(tokenizer.model_max_length, position_limit(model) or 512)
        if modules.lowercase:
            kinds = import_extra("tokenizers", "hf").normalizers
            backend.normalizer = kinds.Sequence([kinds.Lowercase(), *filter(None, [backend.normalizer])])
    arguments = {
        "config": json.dumps(stored, indent=2).encode(),
        "tokenizer": backend.to_str().encode(),
        "max_length": max_length,
    }
    if not missing and huggingface.classifies(settings):
        arguments |= huggingface.task_arguments(settings, model.config.num_labels)
    else:  # a tagger's output layer has the same name, and another meaning
        head = output_layer(model)
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(f"model.{head}.")}
    task = f"text, {arguments['task']}" if "task" in arguments else "text, pretrained"
    files = {name: {"argument": argument} for argument, name in HubSettings.files().items()}
    return StoredModel.of_network(Card("text_classifier", arguments, task, files=files), weights)


def _keep_capitals(tokenizer: Any) -> None:
    """transformers lower-cases for every BERT that does not say otherwise, even if it knows capitals."""
    is_bert = isinstance(tokenizer.normalizer, import_extra("tokenizers", "hf").normalizers.BertNormalizer)
    if is_bert and any(piece.isalpha() and piece != piece.lower() for piece in tokenizer.get_vocab()):
        tokenizer.normalizer.lowercase = False


def _load(source: Foreign, config: Any) -> tuple[Any, set[str], Any]:
    """The classifier, the names of the weights that the folder lacks, and the tokenizer."""
    transformers = import_extra("transformers", "hf")
    options = {"config": config, "trust_remote_code": False, "local_files_only": True}
    with _local(source) as folder, _quiet(transformers.logging):
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
            model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                folder, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
            )
        except MemoryError:
            raise
        except Exception as error:  # its readers' errors share no base class
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
            raise UserError(f"transformers cannot load {source.location}: {reason}") from error
    # Without its vocabulary file, a tokenizer comes back with only the control tokens.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UserError(f"{source.location} has no usable vocabulary. Add the model's tokenizer.json to it.")
    return model, set(report["missing_keys"]), tokenizer


@contextmanager
def _local(source: Foreign) -> Iterator[str]:
    if not storage.is_url(source.location):
        yield source.location
        return
    with tempfile.TemporaryDirectory(dir=storage.cache_folder("downloads")) as folder:
        filesystem, path = storage.filesystem(source.location)
        for name in source.names:
            if name.endswith((".json", ".txt", ".model", ".safetensors")) or name.startswith("pytorch_model"):
                filesystem.get_file(f"{path}/{name}", f"{folder}/{name}")
        yield folder


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """transformers would list the untrained head, which the module reports itself."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
