"""MkDocs hooks. The site has the repository's layout, so each link works in both places."""

import importlib
import inspect
import re
import textwrap
import typing
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import lightning_lm
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.store.families import FAMILIES

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("*.md", "docs/*.md", "docs/*.png", "docs/*.css", "examples/*.py")
# Users do not construct a predictor, and the arguments of its methods are the verbs' keys.
PREDICTOR_OPTIONS = """\
    options:
      merge_init_into_class: false
      show_if_no_docstring: true
      filters:
        - "!^(_|build_|from_|onnx_)"
        - "!^(fields|in_backbone|probe|quantize|rows_per_call|runner|weights_for)$"
"""


def on_config(config: MkDocsConfig) -> None:
    """The menu follows the README's tables."""
    start, _, reference = (ROOT / "README.md").read_text("utf-8").partition("## Reference")
    config.nav = ["README.md", {"Tutorials": re.findall(r"docs/tutorial-\w+\.md", start)}]
    for subject, links in re.findall(r"^\| (.+?) \| (\[.+)", reference, re.MULTILINE):
        config.nav.append({subject: re.findall(r"\((\S+\.md)\)", links)})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's own
    for pattern in SOURCES:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            site.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    return site


def on_page_markdown(markdown: str, **_: object) -> str:
    """A line `<!-- api: NAME -->` stands for a package's exports, or `settings`, `predictors` or `bases`."""
    return re.sub(r"^<!-- api: (\S+) -->$", _directives, markdown, flags=re.MULTILINE)


def _directives(marker: re.Match[str]) -> str:
    if marker[1] == "settings":
        modules = [kind for kind in _exports() if "Settings" in vars(kind)]
        return "\n".join(map(_settings_table, modules))
    options = ""
    if marker[1] == "predictors":
        options = PREDICTOR_OPTIONS
        names = _unexported_classes([family.part("predictor") for family in FAMILIES.values()])
    elif marker[1] == "bases":
        names = _unexported_classes([kind for kind in _exports() if inspect.isclass(kind)] + [ReadOptions])
    else:
        names = {f"{marker[1]}.{name}" for name in importlib.import_module(marker[1]).__all__}
    return "\n".join(f"::: {name}\n{options}" for name in sorted(names))


def _settings_table(module: type[lightning_lm.BaseModule]) -> str:
    lines = [
        f"### {module.__name__}'s settings",
        "",
        "| Argument | Type | Default | Meaning |",
        "| --- " * 4 + "|",
    ]
    kinds = typing.get_type_hints(module.Settings)  # without their bounds and marks
    for each in module.Settings.parameters():
        kind = re.sub(r"\w+\.(?=\w)", "", inspect.formatannotation(kinds[each.name])).replace(" |", " or")
        default = textwrap.shorten(repr(each.default), 60, placeholder="...")
        meaning = " ".join((module.Settings.model_fields[each.name].description or "").split())
        lines.append(f"| `{each.name}` | `{kind}` | `{default}` | {meaning} |")
    return "\n".join(lines) + "\n"


def _exports() -> list[object]:
    return [getattr(lightning_lm, name) for name in lightning_lm.__all__]


def _unexported_classes(classes: list[type]) -> set[str]:
    """The full names of these classes and their bases, if they are ours and have no entry as an export."""
    found = {base for kind in classes for base in kind.__mro__} - set(_exports())
    ours = [kind for kind in found if kind.__module__.startswith("lightning_lm.")]
    return {f"{kind.__module__}.{kind.__name__}" for kind in ours}
