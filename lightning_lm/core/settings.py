"""Typed settings: each field is declared once, with its default, bounds and help. No torch is imported."""

import difflib
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lightning_lm.core.arguments import made_plain
from lightning_lm.errors import UserError, unknown


class Role(Enum):
    """Marks a field, as in `Annotated[int, ARCHITECTURE]`."""

    ARCHITECTURE = "It belongs to the weights: with `init_from`, the checkpoint's value wins over a recipe's."
    FITTED = "Training sets it."
    TRAINING = "It says how a model is trained, and stays out of its card."


ARCHITECTURE, FITTED, TRAINING = Role


@dataclass(frozen=True)
class File:
    """Marks a field that holds a file's bytes, and names that file in a model folder."""

    name: str


Probability = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Frozen and strict. A wrong key or value is a `UserError` that names it.

    The string under a field is its help. A validator may raise `UserError` with a message of its own.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )
    #: What stands before a field's name on the command line.
    prefix: ClassVar[str] = ""

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**made_plain(values))
        except ValidationError as error:
            raise _user_error(type(self), error) from None

    def replace(self, **values: Any) -> Self:
        return type(self)(**{**dict(self), **values})

    @classmethod
    def marked(cls, role: Role) -> tuple[str, ...]:
        return tuple(name for name, field in cls.model_fields.items() if role in field.metadata)


def _user_error(kind: type[Settings], error: ValidationError) -> UserError:
    problems = error.errors()
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    if isinstance(cause := first.get("ctx", {}).get("error"), UserError):
        return cause
    key = f"{kind.prefix}{first['loc'][0]}"
    if first["type"] == "extra_forbidden":
        return unknown("key", key, [kind.prefix + name for name in kind.model_fields])
    if first["type"] == "missing":
        return UserError(f"{key} is not set.")
    if first["type"] == "literal_error" and isinstance(first["input"], str):
        names = re.findall(r"'(\w+)'", first["ctx"]["expected"])
        if nearest := difflib.get_close_matches(first["input"].lower(), names, n=1):
            return UserError(f"{key} cannot be {first['input']!r:.80}. Did you mean '{nearest[0]}'?")
    # A union gives one problem for each of its kinds.
    reasons = dict.fromkeys(problem["msg"] for problem in problems if problem["loc"][:1] == first["loc"][:1])
    return UserError(f"{key} cannot be {first['input']!r:.80}. {', or: '.join(reasons)}.")


class ModelSettings(Settings):
    """What a family's module, network, predictor and export all read."""

    prefix = "model."
    #: The fields that a module's constructor also takes by position.
    positional: ClassVar[tuple[str, ...]] = ("optimizer", "schedule")

    optimizer: Annotated[dict[str, Any] | None, TRAINING] = None
    """`name` (adam by default, or a class) and that optimizer's arguments, such as `lr`."""
    schedule: Annotated[dict[str, Any] | None, TRAINING] = None
    """`name`, `warmup`, `total_steps` and `final_ratio`. Or a torch scheduler's class as `name`, with its
    arguments and an `interval`."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a card's arguments, which may also hold a subclass's own."""
        cls.check_files(arguments)
        return cls(**{name: value for name, value in arguments.items() if name in cls.model_fields})

    def card_arguments(self) -> dict[str, Any]:
        """Every value that a card states, so that no later default changes a converted model."""
        return {name: value for name, value in self if name not in self.marked(TRAINING)}

    @classmethod
    def check_files(cls, arguments: Mapping[str, Any]) -> None:
        """A user may give a file by its path. A card may not, or loading it would read any file it names."""
        for name, file in cls.files().items():
            if not isinstance(arguments.get(name), bytes | None):
                raise UserError(f"The card's {name} must be the file {file} beside it, listed under 'files'.")

    @classmethod
    def fitted(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in cls.marked(FITTED) if name in arguments}

    @classmethod
    def files(cls) -> dict[str, str]:
        """Each field that holds a file's bytes, and the file's name."""
        marks = ((name, mark) for name, field in cls.model_fields.items() for mark in field.metadata)
        return {name: mark.name for name, mark in marks if isinstance(mark, File)}

    @classmethod
    def parameters(cls) -> list[inspect.Parameter]:
        """The fields as a constructor's parameters, the family's own first."""
        declared = (name for kind in cls.__mro__ for name in inspect.get_annotations(kind))
        return [
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD
                if name in cls.positional
                else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else field.default,
                annotation=field.annotation,
            )
            for name in dict.fromkeys([*cls.positional, *declared])
            if (field := cls.model_fields.get(name))
        ]

    @classmethod
    def help(cls) -> str:
        """The fields as the `Args` section of a docstring."""
        texts = ((each.name, cls.model_fields[each.name].description) for each in cls.parameters())
        return "Args:\n" + "".join(f"    {name}: {' '.join(text.split())}\n" for name, text in texts if text)
