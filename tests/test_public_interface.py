"""What was released stays. After adding to the interface, run this file. It never removes from the list."""

import importlib
import inspect
from pathlib import Path

import yaml
from lightning.pytorch import LightningDataModule, LightningModule

from lightning_lm.io.bundled import bundled
from lightning_lm.signatures import keywords
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.zoo import zoo_names

LISTED = Path(__file__).with_name("public_interface.txt")
VERBS = ("predict", "embed", "generate", "explain")


def keys(node, prefix=""):
    for key, value in node.items():
        if key != "defaults":
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]


def arguments(target):
    """A constructor's `**kwargs` is followed into its bases. Any other stands for no name."""
    if inspect.isclass(target):
        return set() if issubclass(target, BaseException | tuple) else keywords(target) or set()
    parameters = inspect.signature(getattr(target, "py_func", target)).parameters.values()
    return {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} - {"self"}


def methods(kind):
    """The public methods and properties that a module or data module adds to Lightning's."""
    lightnings = {*dir(LightningModule), *dir(LightningDataModule)}
    members = {name: inspect.getattr_static(kind, name) for name in set(dir(kind)) - lightnings}
    return {
        name
        for name, member in members.items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    }


def interface():
    """Each name, with its arguments or keys."""
    found = {"zoo": set(zoo_names())}
    for package in map(
        importlib.import_module, ("lightning_lm", "lightning_lm.plugins", "lightning_lm.paramserver")
    ):
        for name in package.__all__:
            target = getattr(package, name)
            found[f"{package.__name__}.{name}"] = arguments(target)
            if inspect.isclass(target) and issubclass(target, LightningModule | LightningDataModule):
                found[f"{package.__name__}.{name}:methods"] = methods(target)
    for family, parts in FAMILIES.items():
        predictor = parts.part("predictor")
        for name in dir(predictor) if predictor.__module__.startswith("lightning_lm.") else ():
            if (name in VERBS or name.startswith("export_")) and (
                options := keywords(getattr(predictor, name))
            ):
                found[f"{family}.{name}"] = options
        if parts.convert and isinstance(parts.convert, str):
            found[f"{family}.convert"] = keywords(parts.part("convert")) or set()
    for path in bundled("conf").rglob("*.yaml"):
        name = path.relative_to(bundled("conf")).with_suffix("").as_posix()
        found[f"conf/{name}"] = (
            set()
            if name.startswith(("recipe", "experiment"))
            else set(keys(yaml.safe_load(path.read_text("utf-8")) or {}))
        )
    return found


def listed():
    return {name: set(parts) for name, *parts in map(str.split, LISTED.read_text().splitlines())}


def missing(wanted, present):
    names = sorted(wanted.keys() - present.keys())
    return names + [f"{name} {part}" for name in present for part in wanted.get(name, set()) - present[name]]


def test_all_that_is_listed_is_still_there():
    assert missing(listed(), interface()) == []


def test_all_that_is_public_is_listed():
    assert missing(interface(), listed()) == [], f"To add these to the list, run {__file__}"


if __name__ == "__main__":
    merged = listed()
    for name, parts in interface().items():
        merged.setdefault(name, set()).update(parts)
    LISTED.write_text("".join(" ".join([name, *sorted(merged[name])]) + "\n" for name in sorted(merged)))
