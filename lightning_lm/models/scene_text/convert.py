"""Checkpoints of clovaai/deep-text-recognition-benchmark, and EasyOCR's of the same layout."""

import logging
import re
import string
from typing import Any

import torch

from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.network import SceneTextNetwork
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, CASE_SENSITIVE, read_charset

log = logging.getLogger(__name__)

Weights = dict[str, torch.Tensor]

ENGLISH_G2 = string.digits + string.punctuation + " €" + string.ascii_uppercase + string.ascii_lowercase
_TPS = "Transformation.LocalizationNetwork."
_CONVS = "FeatureExtraction.ConvNet."
_CELL = "Prediction.attention_cell."

# The original's layers, as convolution or convolution/norm, in the order of our extractor's.
_LAYERS = {
    "vgg": "0 3 6 8 11/12 14/15 18",
    "rcnn": "0 3 5 7 9/10",
    "resnet": "conv0_1/bn0_1 conv0_2/bn0_2 layer1 conv1/bn1 layer2 conv2/bn2 layer3 conv3/bn3 layer4 "
    "conv4_1/bn4_1 conv4_2/bn4_2",
}
_WITHIN_BLOCKS = {
    ".conv1.": ".first.conv.",
    ".bn1.": ".first.norm.",
    ".conv2.": ".second.conv.",
    ".bn2.": ".second.norm.",
    ".downsample.0.": ".shortcut.conv.",
    ".downsample.1.": ".shortcut.norm.",
    ".wgf_u.": ".gate_input.",
    ".wgr_x.": ".gate_state.",
    ".wf_u.": ".input.",
    ".wr_x.": ".state.",
    ".BN_x_init.": ".start.",
    ".GRCL.": ".rounds.",
    ".BN_gfu.": ".gate_input.",
    ".BN_grx.": ".gate_state.",
    ".BN_fu.": ".input.",
    ".BN_rx.": ".state.",
    ".BN_Gx.": ".gated.",
}
_PREFIXES = {
    **{f"{_TPS}conv.{4 * i}.": f"rectifier.convs.{i}.conv." for i in range(4)},
    **{f"{_TPS}conv.{4 * i + 1}.": f"rectifier.convs.{i}.norm." for i in range(4)},
    f"{_TPS}localization_fc1.0.": "rectifier.hidden.",
    f"{_TPS}localization_fc2.": "rectifier.points.",
    **{f"SequenceModeling.{i}.rnn.": f"sequence.lstms.{i}." for i in range(2)},
    **{f"SequenceModeling.{i}.linear.": f"sequence.projections.{i}." for i in range(2)},
    f"{_CELL}i2h.": "head.key.",
    f"{_CELL}h2h.": "head.query.",
    f"{_CELL}score.": "head.score.",
    f"{_CELL}rnn.weight_ih": "head.from_context.weight",
    f"{_CELL}rnn.bias_ih": "head.from_context.bias",
    f"{_CELL}rnn.weight_hh": "head.from_hidden.weight",
    f"{_CELL}rnn.bias_hh": "head.from_hidden.bias",
    "Prediction.generator.": "head.output.",
    "Prediction.": "head.output.",
}


def convert(
    source: Foreign,
    *,
    charset: str | None = None,
    height: int | None = None,
    width: int | None = None,
    resize: str | None = None,
    max_length: int | None = None,
    widen: float | None = None,
) -> StoredModel | None:
    """The options are the settings that a `.pth` does not record."""
    if not isinstance(source.pickled, dict):
        return None
    original = {re.sub(r"^module\.", "", str(key)): value for key, value in source.pickled.items()}
    if not any(key.startswith(_CONVS) for key in original):
        return None
    given = {"charset": charset, "height": height, "width": width, "resize": resize, "max_length": max_length}
    given = {name: value for name, value in given.items() if value is not None}
    try:
        arguments = _architecture(original)
        weights = rename(original, arguments["extractor"])
        characters = len(weights["head.output.bias"]) - (1 if arguments["head"] == "ctc" else 2)
        assumed = {k: v for k, v in _defaults(arguments, characters).items() if k not in given}
        arguments |= assumed | given
        if isinstance(charset, str):
            arguments["charset"] = read_charset(charset)
            if len(set(arguments["charset"])) < len(arguments["charset"]):
                arguments["charset_repeats"] = True
        _check_settings(source.location, arguments, characters, original)
        settings = SceneTextSettings.of(arguments | {"widen": "auto" if widen is None else widen})
        SceneTextNetwork(settings).load_state_dict(weights)
    except (KeyError, RuntimeError, AttributeError) as error:
        detail = " ".join(str(error).split())[:300]
        raise UserError(f"{source.location} is not a whole four-stage recognizer: {detail}") from error
    notes = []
    if assumed:
        listed = ", ".join(f"{name}={value}" for name, value in assumed.items())
        notes.append(f"The original file does not record these settings, so they were assumed: {listed}")
        log.warning("%s\nIf it was trained otherwise, give the true values to `convert`.", notes[0])
    card = Card("scene_text", settings.card_arguments(), task="word recognition", notes=notes)
    return StoredModel.of_network(card, weights)


def _architecture(original: Weights) -> dict[str, Any]:
    if f"{_CONVS}conv0_1.weight" in original:
        extractor, first, last = "resnet", "conv0_1", "conv4_2"
    elif f"{_CONVS}3.wf_u.weight" in original:
        extractor, first, last = "rcnn", "0", "9"
    else:
        extractor, first, last = "vgg", "0", "18"
    points = original.get(f"{_TPS}localization_fc2.bias")
    sequence = original.get("SequenceModeling.0.linear.bias")
    attention = original.get(f"{_CELL}h2h.bias")
    return {
        "rectifier": "none" if points is None else "tps",
        "extractor": extractor,
        "sequence": "none" if sequence is None else "bilstm",
        "head": "ctc" if attention is None else "attention",
        "in_channels": original[f"{_CONVS}{first}.weight"].shape[1],
        "channels": original[f"{_CONVS}{last}.weight"].shape[0],
        "hidden_size": next((len(bias) for bias in (sequence, attention) if bias is not None), 256),
        "control_points": 20 if points is None else len(points) // 2,
    }


def _defaults(architecture: dict[str, Any], characters: int) -> dict[str, Any]:
    shape = [architecture[name] for name in ("rectifier", "extractor", "sequence", "head", "channels")]
    if shape == ["none", "vgg", "bilstm", "ctc", 256] and characters == len(ENGLISH_G2):
        return {"charset": ENGLISH_G2, "height": 64, "width": 256, "resize": "easyocr"}
    charset = {len(known): known for known in (ALPHANUMERIC, CASE_SENSITIVE)}.get(characters)
    limit = {"max_length": 25} if architecture["head"] == "attention" else {}
    return {"charset": charset, "height": 32, "width": 100, "resize": "stretch", **limit}


def _check_settings(where: str, arguments: dict[str, Any], characters: int, original: Weights) -> None:
    if not isinstance(arguments["charset"], str) or len(arguments["charset"]) != characters:
        raise UserError(
            f"{where} reads {characters} characters and does not record which. "
            "Run `convert` with charset= set to exactly those, in the order used in training."
        )
    grid = original.get("Transformation.GridGenerator.P_hat")
    if grid is not None and len(grid) != arguments["height"] * arguments["width"]:
        width = round(2 / float(grid[1, 1] - grid[0, 1]))
        raise UserError(
            f"{where} was trained at another image size. "
            f"Run `convert` with height={len(grid) // width} width={width}."
        )


def rename(original: Weights, extractor: str) -> Weights:
    """The original's tensors under our names. The TPS constants are left out: we compute them."""
    prefixes = dict(_PREFIXES)
    for index, layer in enumerate(_LAYERS[extractor].split()):
        is_unit = f"{_CONVS}{layer.split('/')[0]}.weight" in original
        for name, part in zip(layer.split("/"), ("conv." if is_unit else "", "norm."), strict=False):
            prefixes[f"{_CONVS}{name}."] = f"extractor.{index}.{part}"
    weights = {}
    for key, tensor in original.items():
        if not key.startswith("Transformation.GridGenerator."):
            prefix = next((prefix for prefix in prefixes if key.startswith(prefix)), "")
            key = prefixes.get(prefix, "") + key.removeprefix(prefix)
            for old, new in _WITHIN_BLOCKS.items():
                key = key.replace(old, new)
            weights[key] = tensor
    if (cell := weights.get("head.from_context.weight")) is not None:  # It reads context, then one-hot token.
        features = weights["head.key.weight"].shape[1]
        weights["head.from_context.weight"] = cell[:, :features].contiguous()
        weights["head.from_token.weight"] = cell[:, features:].T.contiguous()
    return weights
