"""What was released stays. After adding to the interface, run this file to bring the list up to date."""

import importlib
import inspect
from pathlib import Path

import yaml

from lightning_lm.io.bundled import bundled
from lightning_lm.signatures import keywords
from lightning_lm.store.families import FAMILIES
from lightning_lm.store.zoo import zoo_names

LISTED = Path(__file__).with_name("public_interface.txt")
VERBS = ("predict", "embed", "generate", "explain", "export_")


def keys(node, prefix=""):
    for key, value in node.items():
        if key != "defaults":
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]


def interface():
    """Each name, with its arguments or keys."""
    found = {"zoo": set(zoo_names())}
    for package in map(
        importlib.import_module, ("lightning_lm", "lightning_lm.plugins", "lightning_lm.paramserver")
    ):
        for name in package.__all__:
            target = getattr(package, name)
            ours = not inspect.isclass(target) or not issubclass(target, BaseException | tuple)
            found[f"{package.__name__}.{name}"] = (
                keywords(getattr(target, "py_func", target)) if ours else None
            ) or set()
    for family, parts in FAMILIES.items():
        predictor = parts.part("predictor")
        for name in dir(predictor) if predictor.__module__.startswith("lightning_lm.") else ():
            if name.startswith(VERBS) and (options := keywords(getattr(predictor, name))):
                found[f"{family}.{name}"] = options
        if parts.convert and isinstance(parts.convert, str):
            found[f"{family}.convert"] = keywords(parts.part("convert")) or set()
    for path in bundled("conf").rglob("*.yaml"):
        name = path.relative_to(bundled("conf")).with_suffix("").as_posix()
        found[f"conf/{name}"] = (
            set() if "recipe" in name else set(keys(yaml.safe_load(path.read_text("utf-8")) or {}))
        )
    return found


def test_the_interface_is_the_listed_one():
    listed = {name: set(parts) for name, *parts in map(str.split, LISTED.read_text().splitlines())}
    assert interface() == listed


if __name__ == "__main__":
    LISTED.write_text(
        "".join(" ".join([name, *sorted(parts)]) + "\n" for name, parts in sorted(interface().items()))
    )
