"""Mistakes that the user can mend, and the wording that they share."""

import difflib
import importlib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from types import ModuleType

#: Names that a release had, and what takes their place.
REMOVED = dict.fromkeys(
    ("mlstm_distill", "MLSTMDistillation", "DistillationData"),
    "Train a teacher with recipe=tfidf, and then a student with recipe=distill; CHANGELOG.md has the "
    "commands. A stored run still serves as init_from.",
) | {"data.workers": "Its name is data.num_workers, or num_workers= in Python."}


class UserError(ValueError):
    """Bad input or options. The message names the file, row or key, and the way out."""

    exit_status = 2


def unknown(kind: str, name: object, choices: Iterable[object]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest match."""
    if str(name) in REMOVED:
        return UserError(f"The {kind} {name} was removed. {REMOVED[str(name)]}")
    names = sorted(set(map(str, choices)))
    by_lower_case = {choice.lower(): choice for choice in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.6)
    if nearest:
        return UserError(f"Unknown {kind} '{name}'. Did you mean '{by_lower_case[nearest[0]]}'?")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UserError(f"Unknown {kind} '{name}'." + (f" Choose from: {listed}." if names else ""))


def check_choice(kind: str, name: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if name not in choices:
        raise unknown(kind, name, choices)


def check_at_least(minimum: float, **values: object) -> None:
    """Refuse values below `minimum`. An integer minimum also asks for whole numbers."""
    kind, types = ("a whole number", Integral) if isinstance(minimum, int) else ("a number", Real)
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, types) or not float(value) >= minimum:
            raise UserError(f"{name} must be {kind} of at least {minimum:g}, not {value!r}.")


def missing_extra(needed: str, extra: str) -> UserError:
    return UserError(
        f"This needs {needed}, which comes with the '{extra}' extra. "
        f'In a checkout of lightning-lm, run: pip install ".[{extra}]"'
    )


def import_extra(module: str, extra: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to install it. One of no extra is optional in slim/."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        if extra is None:
            raise UserError(f"This needs {package}. Run: pip install {package}") from error
        raise missing_extra(package, extra) from error


@contextmanager
def needs_whole_package() -> Iterator[None]:
    """Says what to install where our own code imports what the slim package leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        *_, (importer, _) = traceback.walk_tb(error.__traceback__)
        if not importer.f_globals.get("__name__", "").startswith("lightning_lm."):
            raise
        raise UserError(
            f"This needs {error.name}, which the slim package leaves out. In a checkout of "
            "lightning-lm, run: pip uninstall lightning-lm-slim && pip install ."
        ) from error
