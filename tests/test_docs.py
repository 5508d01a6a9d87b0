"""The `sh` and `python` examples of the manual run as written, at a tiny size."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# These need a GPU, Ray or the Hub, or have no examples. The tests of their subjects run the same commands.
ELSEWHERE = ("plugins", "parameter-server", "xlnet", "moving", "input-files")
SMALL = {"mlstm": ["model.hidden_size=4"], "scene_text": ["model.channels=16", "model.hidden_size=4"]}


def shrunk(arguments):
    if arguments[0] not in ("train", "bench") or any(word.startswith("resume=") for word in arguments):
        return [word.replace("=600", "=3") for word in arguments]
    given = dict(word.partition("=")[::2] for word in arguments)
    family = next((name for name in SMALL if given.get("recipe", "mlstm").startswith(name)), None)
    sizes = SMALL[family] if family and "init_from" not in given else []
    sizes = [*sizes, *["data.batch_size=4"] * bool(family and arguments[0] == "train")]
    tests = ["trainer.limit_val_batches=1", "trainer.limit_test_batches=0"]
    return [*arguments, *sizes, *tests, "trainer.max_steps=2", "overwrite=true"]


@pytest.mark.parametrize("page", [page for page in PAGES if Path(page).stem not in ELSEWHERE])
def test_examples_run(page, cli, reviews, language_model, classifier, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(reviews, "reviews.csv")
    shutil.copytree(language_model, "lm")
    shutil.copytree(classifier, "sentiment")
    for name in ("crops", "photos"):
        shutil.copytree(ROOT / "tests/formats/1/crops", name)
    Image.open("crops/good.png").save("photos/sign.jpg")
    Path("articles.txt").write_text("The river flows to the sea.\nThe orchestra played music.\n" * 10)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                cli(*shrunk(shlex.split(line, comments=True)[1:]))
        elif name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        else:
            exec(code, {"__name__": "example"})


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
