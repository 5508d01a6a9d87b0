"""The `sh` and `python` examples of the manual run as written, at a tiny size."""

import itertools
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch.distributed as dist
from lightning.pytorch.accelerators import CUDAAccelerator
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# Its examples need Ray. The tests of their subject run the same commands.
ELSEWHERE = ["docs/parameter-server.md"]
# Commands for these are composed as written, and then run in one CPU process.
OTHER_HARDWARE = ("hardware=gpu", "hardware=multi_", "hardware=tpu", "hardware.num_nodes=")
PUBLISHED_XLNET = ("recipe=xlnet_imdb", "recipe=xlnet_stsb")
SMALL = {"mlstm": ["model.hidden_size=4"], "scene_text": ["model.channels=16", "model.hidden_size=4"]}


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_command(cli, line):
    """A launcher before the command is left out, and a bucket is a file system in memory."""
    if line.startswith("pip install"):
        return
    command = re.split(
        r"lightning[-_]lm ",
        line.replace("gs://", "memory://").replace("n_trials=12", "n_trials=1"),
        maxsplit=1,
    )[1]
    arguments = shlex.split(command, comments=True)
    on_cpu = [word for word in arguments if not word.startswith(OTHER_HARDWARE)]
    if on_cpu != arguments:
        cli(*arguments, "--cfg", "job")
    cli(*shrunk(on_cpu))


def shrunk(arguments):
    if arguments[0] == "bench":
        arguments = [*arguments, "quick=true", *["tolerance=1000"] * ("baseline=" in " ".join(arguments))]
        if arguments[1].startswith("checkpoint="):
            return arguments
    if arguments[0] not in ("train", "bench") or any(word.startswith("resume=") for word in arguments):
        return [word.replace("=600", "=3") for word in arguments]
    given = dict(word.partition("=")[::2] for word in arguments)
    family = next((name for name in SMALL if given.get("recipe", "mlstm").startswith(name)), None)
    sizes = SMALL[family] if family and "init_from" not in given else []
    sizes = [*sizes, *["data.batch_size=4"] * bool(family and arguments[0] == "train")]
    sizes += ["data.seq_length=4"] * (arguments[0] == "bench" and "recipe=mlstm_lm" in arguments)
    if any(word in PUBLISHED_XLNET for word in arguments) and "init_from" not in given:
        sizes.append(f"init_from={ROOT}/tests/formats/1/xlnet/model")
    tests = ["trainer.limit_val_batches=1", "trainer.limit_test_batches=0"]
    return [*arguments, *sizes, *tests, "trainer.max_steps=2", "overwrite=true"]


def write_imdb_and_stsb():
    """A few rows in the layouts of the two data sets."""
    for split, label, number in itertools.product(("train", "test"), ("neg", "pos"), range(20)):
        review = Path(f"aclImdb/{split}/{label}/{number}_5.txt")
        review.parent.mkdir(parents=True, exist_ok=True)
        review.write_text(f"A {label} film, number {number} to {split} on.")
    Path("STS-B").mkdir()
    for split in ("train", "dev"):
        rows = [f"{n}\tA man plays {n} songs.\tA {split} band plays.\t{n / 8}\n" for n in range(40)]
        Path(f"STS-B/{split}.tsv").write_text("index\tsentence1\tsentence2\tscore\n" + "".join(rows))


@pytest.fixture
def own_process_group(monkeypatch):
    """An example's DDP stays in this process, where on several GPUs it would start pytest again."""
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: False))
    with mock.patch.dict(os.environ):
        yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.mark.usefixtures("own_process_group", "same_process")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page not in ELSEWHERE])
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
    Path("marked").mkdir()
    for name in "ab":
        shutil.copy(ROOT / "tests/pictures/line.png", f"marked/{name}.png")
        Path(f"marked/gt_{name}.txt").write_text("2,2,450,2,450,30,2,30,Please keep this letter\n")
    Path("articles.txt").write_text("The river flows to the sea.\nThe orchestra played music.\n" * 10)
    write_imdb_and_stsb()
    for language, code in examples(page):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(cli, line)
        elif name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        else:
            exec(code, {"__name__": "example"})


def test_the_main_pages_have_examples_that_run():
    assert all(examples(page) for page in ("README.md", "docs/plugins.md", "docs/extending.md"))


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
