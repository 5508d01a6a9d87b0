"""A card as the README.md that the Hugging Face Hub shows and indexes."""

import hashlib
import html
import re
from dataclasses import replace

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.store.card import Card, parse_yaml
from lightning_lm.store.families import is_plain_family

README = "README.md"
_SEAL = b"<!-- Written from the model's card. Once edited, this file is left alone. %s -->\n"
#: The Hub's names for common licences. It refuses a name that it does not know.
_LICENSES = {
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-3.0", "agpl-3.0", "mpl-2.0"),
    *("cc0-1.0", "cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0"),
}
_PIPELINES = {
    "scene_text": "image-to-text",
    "text_detector": "object-detection",
    "mlstm_lm": "text-generation",
}
_USAGE = {
    "lightning-lm": 'import lightning_lm\n\nmodel = lightning_lm.load("hf:OWNER/NAME")  # or this folder',
    "transformers": 'from transformers import pipeline\n\nmodel = pipeline(model="OWNER/NAME")',
}


def readme_for(card: Card, folder: storage.Location, library: str = "lightning-lm") -> dict[str, bytes]:
    """The file to write into `folder`; none where a user has written or edited the one there."""
    there = storage.join(folder, README)
    if storage.exists(there):
        content = storage.read_bytes(there)
        if content != _sealed(content.rpartition(_SEAL[:20])[0]):
            return {}
    card = card.without_paths()
    if is_plain_family(card.family):  # its arguments are a user's, whatever their names
        card = replace(card, arguments={})
    page = f"---\n{_front_matter(card, library)}\n---\n\n{_body(card, library)}\n\n"
    return {README: _sealed(page.encode(errors="replace"))}


def stated_license(folder: storage.Location) -> str | None:
    """The licence in the front matter of a folder's README, which is where a model of the Hub states it."""
    front = re.match(rb"\s*---\r?\n(.*?)\n---", storage.read_bytes(storage.join(folder, README)), re.S)
    try:
        metadata = parse_yaml(front[1], README) if front else None
    except UserError:
        return None
    name = isinstance(metadata, dict) and (metadata.get("license_name") or metadata.get("license"))
    return ", ".join(map(str, name if isinstance(name, list) else [name])) if name else None


def _sealed(page: bytes) -> bytes:
    return page + _SEAL % hashlib.sha256(page).hexdigest()[:16].encode()


def _scores(card: Card) -> dict[str, dict[str, float]]:
    return {
        str(entry.get("data")): {name: value for name, value in entry.items() if isinstance(value, float)}
        for entry in card.scores
        if any(isinstance(value, float) for value in entry.values())
    }


def _front_matter(card: Card, library: str) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    pipeline = _PIPELINES.get(card.family, "feature-extraction")
    if "labels" in card.arguments:
        pipeline = "text-classification"
    metadata = ModelCardData(
        library_name=library, pipeline_tag=pipeline, tags=[card.family], model_name=card.family
    )
    if card.license:
        name = re.split("[,;]", str(card.license))[0].strip().lower().replace(" ", "-")
        metadata.license = name if name in _LICENSES else "other"
    if str(card.base.get("name")).startswith("hf:"):
        metadata.base_model = card.base["name"].removeprefix("hf:").partition("@")[0]
    results = [
        EvalResult(pipeline, re.sub(r"[^a-z0-9]+", "_", data.lower()), data, name, float(value))
        for data, scores in _scores(card).items()
        for name, value in scores.items()
    ]
    metadata.eval_results = results or None
    return metadata.to_yaml()


def _literal(text: object) -> str:
    """On one line, and with nothing that Markdown or HTML would act on."""
    return re.sub(r"([\\`*_\[\]|#])", r"\\\1", html.escape(" ".join(str(text).split()), quote=False))


def _bases(base: object) -> list[str]:
    """A line for the base, for its base, and so on."""
    if not isinstance(base, dict) or not base:
        return []
    line = f"{base.get('name')}. Its licence: {base.get('license') or 'none is stated'}."
    return [f"- {_literal(line)} {_literal(base.get('data_credit', ''))}".rstrip(), *_bases(base.get("base"))]


def _thresholds(card: Card) -> str:
    """The scores were measured with these, and other libraries pick the likeliest class."""
    if not (thresholds := card.arguments.get("thresholds")):
        return ""
    rule = {
        "binary": f"The second label is predicted where its probability is above {max(thresholds)}.",
        "multilabel": f"Each label is predicted where its probability is above its own of {thresholds}.",
    }.get(
        card.arguments.get("task", ""),
        f"Divide the probabilities by {thresholds}: the label with the largest result is predicted.",
    )
    return f"{rule} lightning-lm and the scores follow this rule. In another library, apply it yourself."


def _body(card: Card, library: str) -> str:
    rows = [
        f"| {_literal(data)} | {_literal(name)} | {value:.4g} |"
        for data, scores in _scores(card).items()
        for name, value in scores.items()
    ]
    if rows:
        rows[:0] = ["| Data | Metric | Score |", "| --- | --- | --- |"]
    sections = {
        "Use": f"```python\n{_USAGE[library]}\n```",
        "Labels": ", ".join(map(_literal, card.arguments.get("labels") or ())),
        "Thresholds": _thresholds(card),
        "Scores": "\n".join(rows),
        "Notes": "\n".join(f"- {_literal(note)}" for note in card.notes),
        "Licence": _literal(card.license or "None is stated."),
        "Trained from": "\n".join(_bases(card.base)),
        "Data": _literal(card.data_credit or ""),
    }
    opening = [f"# A lightning-lm model of the family {_literal(card.family)}", _literal(card.description)]
    if card.adapter:
        opening.append(f"It is a LoRA adapter, and needs its base, {_literal(card.adapter['base'])}.")
    parts = [*opening, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]
    return "\n\n".join(filter(None, parts))
