"""From what a user types to Hydra's override grammar."""

import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.types import Quote, QuotedString

from lightning_lm.errors import UserError

#: The keys under `data` that hold paths, which a run saves as absolute ones.
DATA_PATHS = (
    "train",
    "val",
    "test",
    "exclude",
    "fonts",
    "words",
    "backgrounds",
    "vocabulary",
    "image_folder",
)
#: Taken as typed, whatever they hold.
TEXT_KEYS = {"text", "pair", "prompt", "word", "allow", "charset", "model.charset"}
#: The same, except that `null` is none.
NAME_KEYS = {
    *("checkpoint", "init_from", "resume", "input", "output", "output_dir", "baseline"),
    *("tokenizer", "model.tokenizer", "label", "vocabulary", "teacher", "detector", "by", "date_format"),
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
#: A list of words, or a file of them, whose path is taken as typed.
WORD_LIST_KEYS = {"data.stop_words", "model.sense_words", "names"}
#: These name what a verb reads, which no output replaces.
INPUT_KEYS = (
    *(
        "baseline",
        "checkpoint",
        "init_from",
        "input",
        "teacher",
        "detector",
        "vocabulary",
        "tokenizer",
        "model.tokenizer",
    ),
    *(f"data.{name}" for name in (*DATA_PATHS, "teacher", "unlabelled")),
    *sorted(WORD_LIST_KEYS),
)
#: Under these, any argument of the class can be set with no `+`. The job checks the names.
OPEN_NODES = {
    *("model", "data", "optimizer", "schedule", "trainer", "logger", "callbacks"),
    *("hardware.loss_scale", "hardware.strategy", "distillation"),
}
#: These verbs hand their other keys to the model's predictor or converter.
OPEN_VERBS = ("predict", "generate", "explain", "export", "convert")
GROUPS = ("recipe", "hardware", "model", "data", "optimizer", "logger")

# One value of an override, list, dict or sweep: in quotes, or bare. Only in a dict does a colon end it.
_VALUE = r"""\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?P<bare>(?:\$\{[^{}]*\}|\\.|[^\[\]{}(),%s])+)"""


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def literal(text: str) -> str:
    """Quoted for the override parser, with `${` escaped for OmegaConf."""
    escaped = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", text)
    if re.fullmatch(r"\\+\?\?\?", text):  # OmegaConf 2.4 would drop a backslash, unless something follows
        escaped += '${oc.select:_,""}'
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
    elif _is_taken_as_typed(key, value):
        value = literal(value)
    else:
        value = re.sub(_VALUE % (":" if value.startswith("{") else ""), _quoted_if_needed, value)
    is_open = key.startswith(tuple(f"{node}." for node in OPEN_NODES))
    is_open |= verb in OPEN_VERBS and key not in GROUPS and not re.search(r"[./@]", key)
    if is_open and "@" not in key:
        name = f"++{key}"
    return f"{name}={value}"


def _is_taken_as_typed(key: str, value: str) -> bool:
    if key in NAME_KEYS:
        return value != "null" or os.path.exists(value)
    if key in WORD_LIST_KEYS:
        return os.path.isfile(value)
    return key in TEXT_KEYS


def _quoted_if_needed(found: re.Match[str]) -> str:
    """Without quotes, Hydra takes neither a letter beyond ASCII nor an apostrophe within a word."""
    bare = found["bare"]
    if bare is None or (bare.isascii() and not re.search(r"\w'", bare)):
        return found[0]
    unescaped = re.sub(r"\\([\[\]{}(),:= ])", r"\1", bare.strip(" "))
    return QuotedString(unescaped, Quote.single).with_quotes()
