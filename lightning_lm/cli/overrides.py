"""From what a user types to Hydra's override grammar."""

import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.types import Quote, QuotedString

from lightning_lm.errors import UserError

#: The keys under `data` that hold paths, which a run saves as absolute ones.
DATA_PATHS = ("train", "val", "test", "exclude", "fonts", "words", "vocabulary")
#: Taken as typed, whatever they hold.
TEXT_KEYS = {"text", "pair", "prompt", "word", "allow", "charset", "model.charset"}
#: The same, except that `null` is none.
NAME_KEYS = {
    *("checkpoint", "init_from", "resume", "input", "output", "output_dir"),
    *("tokenizer", "model.tokenizer", "label"),
    *("card.description", "card.license", "card.data_credit"),
    *(f"data.{name}" for name in DATA_PATHS),
    *(
        "data.text_column",
        "data.pair_column",
        "data.label_column",
        "data.separator",
        "data.sheet",
        "data.subset",
    ),
}
#: Under these, any argument of the class can be set with no `+`. The job checks the names.
OPEN_NODES = {
    *("model", "data", "optimizer", "schedule", "trainer", "logger", "callbacks"),
    *("hardware.loss_scale", "hardware.strategy"),
}
#: These verbs hand their other keys to the model's predictor or converter.
OPEN_VERBS = ("predict", "generate", "explain", "export", "convert")
GROUPS = ("recipe", "hardware", "model", "data", "optimizer", "logger")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def literal(text: str) -> str:
    """Quoted for the override parser, with `${` escaped for OmegaConf."""
    escaped = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def translate(verb: str, overrides: Iterable[str]) -> list[str]:
    return [_translated(verb, override) for override in overrides]


def _translated(verb: str, override: str) -> str:
    name, equals, value = override.partition("=")
    key = key_of(override)
    if name.startswith("~"):
        return override
    if not equals or not key:
        raise UserError(f"'{override}' is not key=value. Put quotes around a text that has spaces.")
    if key == "logger" and value.lower() in ("null", "none", "false"):
        return "logger=csv"
    if key == "data.label_column" and re.fullmatch(r"\[.+,.+\]", value):
        value = "[" + ",".join(literal(part.strip().strip("'\"")) for part in value[1:-1].split(",")) + "]"
    elif key in TEXT_KEYS or (key in NAME_KEYS and (value != "null" or os.path.exists(value))):
        value = literal(value)
    is_open = key.startswith(tuple(f"{node}." for node in OPEN_NODES))
    is_open |= verb in OPEN_VERBS and key not in GROUPS and not re.search(r"[./@]", key)
    return f"{'++' + key if is_open and '@' not in key else name}={value}"
