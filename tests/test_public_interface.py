"""A snapshot of the names that the manual shows. After a change to them, run this file to write it again."""

import importlib
import inspect
import re
from pathlib import Path

import yaml
from lightning.pytorch import LightningDataModule, LightningModule

from lightning_lm.io.bundled import bundled
from lightning_lm.signatures import keywords
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.zoo import zoo_names

LISTED = Path(__file__).with_name("public_interface.txt")
MANUAL = "".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("docs/*.md"))
NAMED = set(re.findall(r"(?:`|\.|def )(\w+)[`(]", MANUAL))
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
    """The methods and properties that a module or data module adds to Lightning's, and the manual names."""
    lightnings = {*dir(LightningModule), *dir(LightningDataModule)}
    members = {name: inspect.getattr_static(kind, name) for name in NAMED & set(dir(kind)) - lightnings}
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


def snapshot():
    return "".join(" ".join([name, *sorted(parts)]) + "\n" for name, parts in sorted(interface().items()))


def test_the_documented_names_are_those_of_the_snapshot():
    advice = f"If the change is meant, run {__file__}. A name that goes needs a step in CHANGELOG.md."
    assert snapshot().splitlines() == LISTED.read_text().splitlines(), advice


if __name__ == "__main__":
    LISTED.write_text(snapshot())
