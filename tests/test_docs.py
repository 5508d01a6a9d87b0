"""The `sh` and `python` examples of the shared pages run as written, at a tiny size."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("mlstm", "text-classification", "stored-formats"))]
PAGES += [f"docs/{name}.md" for name in ("configs", "extending", "benchmarks")]


def shrunk(arguments):
    if arguments[0] not in ("train", "bench") or any(word.startswith("resume=") for word in arguments):
        return [word.replace("=600", "=3") for word in arguments]
    sizes = [] if any(word.startswith("init_from=") for word in arguments) else ["model.hidden_size=4"]
    tests = ["trainer.limit_val_batches=1", "trainer.limit_test_batches=0"]
    return [*arguments, *sizes, *tests, "trainer.max_steps=2", "overwrite=true"]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, cli, reviews, language_model, classifier, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(reviews, "reviews.csv")
    shutil.copytree(language_model, "lm")
    shutil.copytree(classifier, "sentiment")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "sh":
            for line in code.splitlines():
                cli(*shrunk(shlex.split(line)[1:]))
        elif name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        else:
            exec(code, {})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
