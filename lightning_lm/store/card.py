"""The card: everything about a model but its weights, as plain data."""

import os
import re
import shlex
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import yaml

from lightning_lm.errors import UserError

FORMAT_VERSION = 1
CARD = "card.yaml"
WEIGHTS = "model.safetensors"
# An absolute path or a URL, which runs to the next comma. Its last name is kept, without a URL's query.
_PATH = re.compile(
    r"""(?<![^\s=,:('"\[])(?:\w+://|~?/(?=\S)|[A-Za-z]:[/\\]|\\\\)[^,?]*[/\\]([^,?/\\]+)(?:\?\w+=[^,\]]*)?"""
)
_SECRET = re.compile(
    r"(?i)(^|\.|(api|access|auth|hf|hub)_?)token$|(api|access|private)_?key$|secret|password"
)
#: Stands in a card for a value that is its maker's alone.
PRIVATE = "<private>"


def withheld(value: Any, name: str = "") -> Any:
    """A user's arguments without absolute paths, URLs, credentials and what came from the environment."""
    if isinstance(value, dict):
        return {key: withheld(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [withheld(item, name) for item in value]
    if not isinstance(value, str) or name == "_target_":
        return value
    from_environment = len(value) >= 12 and value in os.environ.values()
    return PRIVATE if from_environment or _SECRET.search(name) or _PATH.match(value) else value


def _shareable(word: str) -> str:
    """Of a command."""
    key, equals, _ = word.partition("=")
    if equals and _SECRET.search(key):
        return f"{key}={PRIVATE}"
    return word if re.match(r"card\.|\S*charset=", word) else shorten_paths(word)


def shorten_paths(text: object) -> str:
    return _PATH.sub(r"\1", str(text))


@dataclass
class Card:
    family: str
    #: The module's constructor arguments: architecture, preprocessing and labels.
    arguments: dict[str, Any] = field(default_factory=dict)
    task: str = ""
    description: str = ""
    #: The ISO 639-1 codes of the languages that a classifier reads. With none, it answers in any.
    languages: list[str] = field(default_factory=list)
    #: A user's subclass, and arguments that were a user's objects. Both are notes, never imported.
    model_class: str | None = None
    objects: dict[str, str] = field(default_factory=dict)
    #: The settings that the subclass's constructor was given by name, before it did anything with them.
    model_arguments: dict[str, Any] = field(default_factory=dict)
    #: File name to its checksum and `size`. Also `argument`, if the file's bytes are a constructor
    #: argument; `url` and a zip `member`, if it is downloaded.
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: A Hub id that holds the files, and options for the converter if they are another program's.
    hub: str | None = None
    convert: dict[str, Any] = field(default_factory=dict)
    #: One entry a data set: its name under `data`, and metrics.
    scores: list[dict[str, Any]] = field(default_factory=list)
    license: str | None = None
    data_credit: str | None = None
    #: The model that this one started from: its `name`, and its `license`, `data_credit` and own `base`.
    base: dict[str, Any] = field(default_factory=dict)
    #: Where the weights are a LoRA adapter and a head: their `base`, as `adapters.reference` names it.
    adapter: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    training_time: str | None = None
    notes: list[str] = field(default_factory=list)

    def without_paths(self) -> "Card":
        """A card gets published, so it gives its maker's files by their names alone."""
        try:
            words = shlex.split(self.command or "")
        except ValueError:  # prose, with an apostrophe
            words = str(self.command).split()
        short = list(map(_shareable, words))
        return replace(
            self,
            command=self.command if short == words else shlex.join(short),
            scores=[
                each | {"data": shorten_paths(each["data"])} if "data" in each else each
                for each in self.scores
            ],
        )

    def to_dict(self) -> dict[str, Any]:
        stated = {name: value for name, value in asdict(self.without_paths()).items() if value}
        return {"format_version": FORMAT_VERSION, **stated}

    def to_yaml(self) -> str:
        return dump_yaml(self.to_dict())

    @classmethod
    def from_dict(cls, content: Any, where: str) -> "Card":
        if not isinstance(content, dict) or type(content.get("format_version")) is not int:
            raise UserError(f"{where} is not a model card: it has no format_version.")
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{where} has format_version {content['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade lightning-lm."
            )
        if not isinstance(content.get("family"), str):
            raise UserError(f"{where} is not a model card: it names no family.")
        card = cls(**{f.name: content[f.name] for f in fields(cls) if content.get(f.name) is not None})
        for name in ("arguments", "model_arguments", "objects", "files", "convert", "base", "adapter"):
            if not isinstance(getattr(card, name), dict):
                raise UserError(f"In {where}, '{name}' must be a mapping.")
        for name, entry in card.files.items():
            if not isinstance(entry, dict) or name in ("", ".", "..") or set(str(name)) & set("/\\:"):
                raise UserError(f"In {where}, '{name}' must be a plain file name with a checksum under it.")
        return card

    @classmethod
    def from_yaml(cls, text: bytes, where: str) -> "Card":
        return cls.from_dict(parse_yaml(text, where), where)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes can escape U+0085 and its kin, which YAML would fold as line breaks.
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if data.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def parse_yaml(text: bytes, where: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error
