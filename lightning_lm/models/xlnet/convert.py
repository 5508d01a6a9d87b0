"""XLNet folders of the transformers library, read and written without it."""

from collections.abc import Iterator, Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.models.xlnet.settings import VOCABULARY
from lightning_lm.models.xlnet.tokenizer import read_vocabulary
from lightning_lm.store import huggingface
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign

BODY = "transformer."
# In each table, our name and theirs.
_SIZES = {"vocab_size": "vocab_size", "hidden_size": "d_model", "num_layers": "n_layer"}
_SIZES |= {"num_heads": "n_head", "inner_size": "d_inner"}
_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "silu": "silu"}
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "position": "r", "output": "o"}
_VECTORS = {"content_bias": "r_w_bias", "position_bias": "r_r_bias", "segment_bias": "r_s_bias"}
_VECTORS |= {"segments": "seg_embed"}
_AFFINE = {"attention_norm": "rel_attn.layer_norm", "norm": "ff.layer_norm"}
_AFFINE |= {"expand": "ff.layer_1", "contract": "ff.layer_2"}
_HEAD = {"summary": "sequence_summary.summary", "output": "logits_proj"}
#: Settings that this network has one way only. The second lot matter where there is a trained head.
_FIXED = {"attn_type": "bi", "bi_data": False}
_FIXED_HEAD = {"summary_type": "last", "summary_use_proj": True, "summary_activation": "tanh"}


def _names(layers: int, head: bool) -> Iterator[tuple[str, str]]:
    yield "embedding.weight", f"{BODY}word_embedding.weight"
    affine = dict(_HEAD) if head else {}
    for number in range(layers):
        ours, theirs = f"layers.{number}.", f"{BODY}layer.{number}."
        for own, other in {**{f"{k}.weight": v for k, v in _PROJECTIONS.items()}, **_VECTORS}.items():
            yield f"{ours}attention.{own}", f"{theirs}rel_attn.{other}"
        affine |= {ours + own: theirs + other for own, other in _AFFINE.items()}
    yield from ((f"{k}.{part}", f"{v}.{part}") for k, v in affine.items() for part in ("weight", "bias"))


def from_transformers(weights: Mapping[str, Tensor], layers: int, head: bool = True) -> dict[str, Tensor]:
    """Their projections are [W, H, D]. All but the output's map W to H x D, so ours are their transposes."""
    ours = {}
    for own, other in _names(layers, head):
        tensor, letter = weights[other], other.rpartition(".")[2]
        if letter in _PROJECTIONS.values():
            tensor = tensor.flatten(1) if letter == "o" else tensor.flatten(1).T
        ours[own] = tensor.contiguous()
    return ours


def to_transformers(weights: Mapping[str, Tensor], layers: int, heads: int) -> dict[str, Tensor]:
    theirs = {
        f"{BODY}mask_emb": torch.zeros_like(weights["summary.bias"])[None, None]
    }  # for pretraining only
    for own, other in _names(layers, head=True):
        tensor, letter = weights[own], other.rpartition(".")[2]
        if letter in _PROJECTIONS.values():
            tensor = (tensor if letter == "o" else tensor.T).unflatten(1, (heads, -1))
        theirs[other] = tensor.contiguous()
    return theirs


def convert(source: Foreign, *, tokenizer: str | None = None) -> StoredModel | None:
    """`tokenizer` is the path of a SentencePiece model that is kept apart from the weights."""
    config = huggingface.read_json(source, huggingface.CONFIG)
    if not config and "xlnet_config.json" in source.names:
        raise UserError(
            f"{source.location} is a TensorFlow checkpoint, which cannot be read. The released weights are "
            "in the zoo, as xlnet-base-cased and xlnet-large-cased."
        )
    if config.get("model_type") != "xlnet":
        return None
    weights = huggingface.read_weights(source)
    weights |= {BODY + name: weights[name] for name in weights}  # a bare XLNetModel has no prefix
    head = "logits_proj.weight" in weights and huggingface.classifies(config)
    for name, value in (_FIXED | _FIXED_HEAD if head else _FIXED).items():
        if config.get(name, value) != value:
            raise UserError(f"{source.location} has {name}={config[name]}, and only {value} is supported.")
    try:
        arguments = _architecture({"vocab_size": len(weights[f"{BODY}word_embedding.weight"]), **config})
        ours = from_transformers(weights, arguments["num_layers"], head)
    except KeyError as error:
        raise UserError(f"{source.location} is not a whole XLNet: it lacks {error}.") from error
    arguments["lowercase"] = huggingface.read_json(source, huggingface.TOKENIZER_CONFIG).get(
        "do_lower_case", False
    )
    if tokenizer is not None or VOCABULARY in source.names:
        arguments["tokenizer"] = read_vocabulary(tokenizer or source.location)
    if head:
        arguments |= huggingface.task_arguments(config, len(ours["output.bias"]))
    task, files = f"text, {arguments.get('task', 'pretrained')}", {VOCABULARY: {"argument": "tokenizer"}}
    return StoredModel.of_network(Card("xlnet", arguments, task, files=files), ours)


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    known = {other: own for own, other in _ACTIVATIONS.items()} | {"gelu_pytorch_tanh": "gelu_tanh"}
    activation, clamp = config.get("ff_activation", "gelu"), config.get("clamp_len", -1)
    return {
        **{own: config[other] for own, other in _SIZES.items()},
        "activation": known.get(activation, activation),
        "norm_eps": config.get("layer_norm_eps", 1e-12),
        "max_distance": clamp if clamp > 0 else None,
    }


def exported_files(
    network: Any, weights: dict[str, Tensor], tokenizer: Any, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """What `XLNetForSequenceClassification` and `AutoTokenizer` need."""
    layer = network.layers[0]
    layers, heads = len(network.layers), layer.attention.heads
    sizes = (*network.embedding.weight.shape, layers, heads, layer.expand.out_features)
    config = {
        "model_type": "xlnet",
        "architectures": ["XLNetForSequenceClassification"],
        **dict(zip(_SIZES.values(), sizes, strict=True)),
        "ff_activation": _ACTIVATIONS[layer.activation],
        "layer_norm_eps": layer.norm.eps,
        "clamp_len": network.max_distance or -1,
        "dropout": float(network.rate),
        "summary_last_dropout": float(network.rate),
        "use_mems_eval": False,
        "pad_token_id": tokenizer.pad_id,
        **_FIXED,
        **_FIXED_HEAD,
        **huggingface.task_config(arguments),
    }
    return {
        huggingface.CONFIG: config,
        "model.safetensors": safetensors.torch.save(
            to_transformers(weights, layers, heads), {"format": "pt"}
        ),
        VOCABULARY: arguments["tokenizer"],
        huggingface.TOKENIZER_CONFIG: {
            "tokenizer_class": "XLNetTokenizer",
            "do_lower_case": tokenizer.lowercase,
            **huggingface.tokenizer_config(tokenizer.max_length, tokenizer.truncation, segmented=True),
        },
    }
