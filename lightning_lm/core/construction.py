"""Calling a module's constructor with stored values, whatever a subclass does with its arguments.

The values travel as one argument, `settings`, through a subclass's `**arguments`. They cannot collide with
what the subclass passes to its base itself, so nothing needs to know what that is.
"""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

from lightning_lm.core.arguments import is_plain, loggable, made_plain
from lightning_lm.core.settings import ARCHITECTURE, FITTED, TRAINING, ModelSettings
from lightning_lm.errors import UserError
from lightning_lm.signatures import keywords
from lightning_lm.store.card import Card

log = logging.getLogger(__name__)


def show_settings(kind: type, settings: type[ModelSettings]) -> None:
    """Give a family's constructor its fields as a signature, for `help()`, editors and LightningCLI."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    stored = inspect.Parameter(
        "settings", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=dict[str, Any] | None
    )
    vars(kind)["__init__"].__signature__ = inspect.Signature([this, *settings.parameters(), stored])
    kind.__doc__ = f"{inspect.cleandoc(kind.__doc__ or '')}\n\n{settings.help()}"


def arguments_of_call(kind: type, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """What a class is being called with, by name, and the defaults that its own constructor states."""
    function = inspect.getattr_static(kind, "__init__")
    _, *parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    leading = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    given = {**defaults, **dict(zip(leading, positional, strict=False)), **named}
    return {name: value for name, value in made_plain(given).items() if name != "settings"}


def takes_settings(kind: type) -> bool:
    return "settings" in (keywords(kind) or {"settings"})


def call_arguments(
    kind: type, settings: type[ModelSettings], values: Mapping[str, Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords that give a class these `values`. It is known to take those in `named` by their names."""
    if "settings" in values:
        raise UserError("Give each of a model's settings by its own name, and not in settings=.")
    if not takes_settings(kind):
        return {**values, **named}
    own = inspect.signature(inspect.getattr_static(kind, "__init__")).parameters
    together = {k: v for k, v in values.items() if k in settings.model_fields and k not in {*own, *named}}
    return {**{k: v for k, v in values.items() if k not in together}, **named, "settings": together}


def stored_arguments(
    kind: type, settings: type[ModelSettings], card: Card, same_family: bool, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The keywords that build a card's model, but for `arguments`. Another family gives only its sizes."""
    settings.check_files({k: v for k, v in card.arguments.items() if same_family and k not in arguments})
    names = set(card.arguments if same_family else settings.marked(ARCHITECTURE))
    names &= keywords(kind) or names
    values = {**{k: v for k, v in card.arguments.items() if k in names}, **arguments}
    same_class = (card.model_class or "").rpartition(".")[2] == kind.__name__
    named = {k: arguments.get(k, v) for k, v in card.model_arguments.items() if same_class}
    return call_arguments(kind, settings, values, named)


def replaced_settings(kind: type, settings: Mapping[str, Any], named: Mapping[str, Any]) -> set[str]:
    """The names of the `settings` that a subclass sets otherwise."""
    shown = {name: loggable(made_plain(named[name])) for name in settings.keys() & named.keys()}
    replaced = {name for name, value in shown.items() if value != loggable(settings[name])}
    for name in sorted(replaced):
        log.warning("%s sets %s=%.60r, in place of %.60r.", kind.__name__, name, shown[name], settings[name])
    return replaced


def repeatable(given: Mapping[str, Any], settings: type[ModelSettings]) -> dict[str, Any]:
    """The settings that a subclass was called with and can be called with again, as it received them."""
    changing = {*settings.marked(FITTED), *settings.marked(TRAINING), *settings.files()}
    names = settings.model_fields.keys() - changing
    return {name: value for name, value in given.items() if name in names and is_plain(value)}


def own_methods(module: object, *names: str) -> list[str]:
    """Those of these methods that a user's class defines. A fast path that goes round them must give way."""
    homes = {name: next(kind for kind in type(module).__mro__ if name in vars(kind)) for name in names}
    return [name for name, home in homes.items() if not home.__module__.startswith("lightning_lm.")]
