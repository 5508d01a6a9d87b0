"""NVIDIA's sentiment-discovery checkpoints of every release, and OpenAI's folder of NumPy files."""

import io
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.models.mlstm.classifier_predictor import MLSTMClassifierPredictor
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.convert_head import convert_head
from lightning_lm.models.mlstm.layer import MATRICES
from lightning_lm.models.mlstm.network import pad_bytes
from lightning_lm.models.mlstm.predictor import LanguageModelPredictor
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign

log = logging.getLogger(__name__)
Weights = dict[str, Tensor]

OPENAI_UNIT = 2388
_ENGLISH = (
    "I bought this for my mother and she has used it every day since then.",
    "The story is not very good, but the acting is some of the best that I have seen.",
    "It was one of those films that you want to like more than you do.",
)


def convert(
    source: Foreign,
    *,
    gate_order: str | None = None,
    cleaning: str | None = None,
    state: str | None = None,
    skip_last_byte: bool | None = None,
) -> StoredModel | None:
    """The options say what a file does not. `gate_order` is "ifgo" (from v0.3 on) or "ifog" (before)."""
    if gate_order is not None:
        gate_order = {"new": "ifgo", "old": "ifog"}.get(gate_order, gate_order)
        check_choice("gate_order", gate_order, ("ifgo", "ifog"))
    arguments: dict[str, Any]
    try:
        if (folder := _openai_folder(source)) is not None:
            weights, arguments, gate_order = (
                _read_openai(folder),
                {"cleaning": "openai"},
                gate_order or "ifog",
            )
        elif (found := _read_nvidia(source.pickled)) is not None:
            weights, arguments = found
        else:
            return None
        arguments |= _sizes(weights)
        if folder is not None and arguments["hidden_size"] == 4096:
            arguments["unit"] = OPENAI_UNIT
        chosen = {"cleaning": cleaning, "state": state, "skip_last_byte": skip_last_byte}
        if "labels" not in arguments and (state, skip_last_byte) != (None, None):
            raise UserError("state and skip_last_byte apply to classifiers, and this is a language model.")
        arguments |= {name: value for name, value in chosen.items() if value is not None}
        cleaning_named(arguments["cleaning"])
        if (gate_order or _find_gate_order(weights, arguments)) == "ifog":
            weights = _swap_last_gates(weights)
        return _checked(weights, arguments, "OpenAI" if folder else "NVIDIA")
    except (KeyError, IndexError, AttributeError, TypeError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise UserError(
            f"{source.location} looks like an mLSTM checkpoint, but is incomplete: {detail}"
        ) from error


def _checked(weights: Weights, arguments: dict[str, Any], origin: str) -> StoredModel:
    classifier = "labels" in arguments
    if classifier:
        arguments["decoder"] = "decoder.weight" in weights
    with torch.device("meta"):
        network = (MLSTMClassifierPredictor if classifier else LanguageModelPredictor).build_network(
            arguments
        )
    network.load_state_dict(weights, assign=True)
    task = f"text, {arguments['task']}" if classifier else "language model"
    card = Card("mlstm_classifier" if classifier else "mlstm_lm", arguments, task)
    card.description = f"Converted from {origin}'s format."
    return StoredModel.of_network(card, weights)


def _sizes(weights: Weights) -> dict[str, Any]:
    vocab_size, embedding_size = weights["embedding.weight"].shape
    if vocab_size not in (256, 257):
        raise UserError(f"This model has {vocab_size} ids. Only byte-level models, with 256 or 257, convert.")
    return {
        "hidden_size": len(weights["rnn.layers.0.w_mhh"]),
        "embedding_size": embedding_size,
        "num_layers": sum(name.endswith(".w_mhh") and ".gain." not in name for name in weights),
        "weight_norm": "rnn.layers.0.gain.w_hh" in weights,
        "vocab_size": vocab_size,
    }


def _openai_folder(source: Foreign) -> str | None:
    if "0.npy" in source.names:
        return source.location
    inner = storage.join(source.location, "model")
    return inner if "model" in source.names and "0.npy" in storage.names_in(inner) else None


def _read_openai(folder: str) -> Weights:
    def read(number: int) -> Tensor:
        path = storage.join(folder, f"{number}.npy")
        try:
            return torch.from_numpy(np.load(io.BytesIO(storage.read_bytes(path)), allow_pickle=False)).float()
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{path} is missing or cut short. OpenAI's model is 0.npy to 14.npy.") from error

    matrices = {"w_ih": read(1), "w_hh": torch.cat([read(n) for n in (2, 3, 4, 5)], 1)}  # stored [in, out]
    matrices |= {"w_mih": read(6), "w_mhh": read(7)}
    weights = {f"rnn.layers.0.{name}": matrix.t().contiguous() for name, matrix in matrices.items()}
    weights |= {f"rnn.layers.0.gain.{name}": read(number) for number, name in enumerate(MATRICES, 9)}
    weights |= {"embedding.weight": read(0), "rnn.layers.0.bias": read(8)}
    return weights | {"decoder.weight": read(13).t().contiguous(), "decoder.bias": read(14)}


def _read_nvidia(content: Any) -> tuple[Weights, dict[str, Any]] | None:
    if not isinstance(content, dict):
        return None
    options = getattr(content.get("args"), "__dict__", {})
    root = content.get("sd", content.get("state_dict", content))
    if not isinstance(root, dict):
        return None
    if "embedder.weight" in root:
        return _read_first_release(root), {"cleaning": "nvidia"}
    body = root.get("lm_encoder", root)
    core = body.get("encoder") if isinstance(body, dict) else None
    if not (isinstance(core, dict) and isinstance(core.get("rnn"), dict)):
        return None
    if not any("w_mih" in name for name in core["rnn"]):
        raise UserError("This is one of NVIDIA's LSTM, GRU or RNN models. Only mLSTM checkpoints convert.")

    cell = {name: tensor.float() for name, tensor in core["rnn"].items()}
    weights = {"embedding.weight": core["encoder"]["weight"].float()}
    for layer in range(len({name.split(".")[1] for name in cell})):
        old, new = f"rnns.{layer}.", f"rnn.layers.{layer}."
        weights[new + "bias"] = cell[old + "b_ih"] + cell[old + "b_hh"]
        for name in MATRICES:
            weights[new + name] = cell[f"{old}{name}_v" if f"{old}{name}_v" in cell else old + name]
            if f"{old}{name}_v" in cell:
                weights[f"{new}gain.{name}"] = cell[f"{old}{name}_g"].flatten()
    if decoder := body.get("decoder") or root.get("decoder"):
        weights |= {f"decoder.{name}": decoder[name].float() for name in ("weight", "bias")}

    arguments: dict[str, Any] = {
        "cleaning": "tweet" if options.get("process_fn") == "process_tweet" else "nvidia"
    }
    if "classifier" in root:
        sizes = _sizes(weights)
        head, settings = convert_head(root["classifier"], options, sizes["hidden_size"], sizes["num_layers"])
        weights |= head
        arguments |= {**settings, "skip_last_byte": "lm_encoder" in root}
    return weights, arguments


def _read_first_release(flat: dict[str, Any]) -> Weights:
    if any(name.startswith("rnn.layers.1.") for name in flat):
        raise UserError("This v0.1 model has several layers with residual links, which are not supported.")
    names = {
        "w_ih": "wx.weight",
        "w_hh": "wh.weight",
        "w_mih": "wmx.weight",
        "w_mhh": "wmh.weight",
        "bias": "wh.bias",
    }
    weights = {f"rnn.layers.0.{new}": flat[f"rnn.layers.0.{old}"] for new, old in names.items()}
    weights |= {f"decoder.{name}": flat[f"rnn.h2o.{name}"] for name in ("weight", "bias")}
    return {
        name: tensor.float()
        for name, tensor in {**weights, "embedding.weight": flat["embedder.weight"]}.items()
    }


def _swap_last_gates(weights: Weights) -> Weights:
    """i, f, o, g to i, f, g, o, in everything that has a row for each gate."""

    def swapped(tensor: Tensor) -> Tensor:
        i, f, o, g = tensor.chunk(4)
        return torch.cat([i, f, g, o])

    gated = (".w_ih", ".w_hh", ".bias")
    return {k: swapped(v) if k.startswith("rnn.") and k.endswith(gated) else v for k, v in weights.items()}


@torch.no_grad()
def _find_gate_order(weights: Weights, arguments: dict[str, Any]) -> str:
    if "decoder.weight" not in weights:
        log.warning(
            "The file has no decoder to tell its gate order by, so the order of v0.3 and later is assumed. "
            "If it was made before April 2018, convert it with gate_order=ifog."
        )
        return "ifgo"
    with torch.device("meta"):
        network = LanguageModelPredictor.build_network(arguments).eval()
    batch, bits = pad_bytes([cleaning_named("nvidia")(text) for text in _ENGLISH]), {}
    for order in ("ifgo", "ifog"):
        network.load_state_dict(weights if order == "ifgo" else _swap_last_gates(weights), False, assign=True)
        nats: Any = network.read(batch["bytes"], batch["lengths"], score=True).nats
        bits[order] = float(nats.sum() / (batch["lengths"] - 1).sum()) / math.log(2)
    best, other = sorted(bits, key=bits.__getitem__)
    clear = bits[other] - bits[best] > 0.25
    log.log(
        logging.INFO if clear else logging.WARNING,
        f"Gate order {best} ({'new' if best == 'ifgo' else 'old'}){'' if clear else ', but only just'}: "
        f"English costs {bits[best]:.2f} bits per byte that way and {bits[other]:.2f} as {other}. "
        "gate_order= overrides this.",
    )
    return best
