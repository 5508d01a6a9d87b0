"""A model folder or an export gets published, so it holds no rare word, excerpt or absolute path."""

import base64
import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_lm
from lightning_lm.store.families import FAMILIES

STORED = Path(__file__).parents[1] / "formats" / "1"
SECRET = "hunter2xyz"
STEPS = {
    "data.batch_size": 4,
    "global_batch_size": 4,
    "trainer.max_steps": 2,
    "trainer.val_check_interval": None,
}
STEPS |= {"trainer.limit_val_batches": 1, "trainer.limit_test_batches": 1}
MLSTM = STEPS | {"model.hidden_size": 8}
WORDS = {"trainer.max_epochs": 2}
IMAGES = {
    "data.train": "crops.csv",
    "data.val": "crops.csv",
    "data.words": "texts.csv",
    "data.synthetic": 0.5,
}
MARKS = {"data.train": "marks.txt", "data.val": "marks.txt", "data.crop_size": 64}
#: A recipe for each family, with the default settings but for sizes. Paths are in the private folder.
RECIPES = {
    "mlstm_lm": ("mlstm_lm", MLSTM | {"data.seq_length": 16}),
    "mlstm_classifier": ("mlstm_finetune", MLSTM),
    "scene_text": ("scene_text", STEPS | IMAGES | {"model.channels": 16, "model.hidden_size": 4}),
    "xlnet": ("xlnet_small", STEPS | {"model.hidden_size": 8, "model.num_layers": 1}),
    "text_classifier": ("text_classifier", STEPS | {"init_from": "encoder", "model.max_length": 16}),
    "tfidf": ("tfidf", {"model.c_values": [1]}),
    "few_shot": ("few_shot", {"init_from": str(STORED / "mlstm_lm"), "model.c_values": [1]}),
    "lda": ("lda", WORDS | {"model.num_topics": 2}),
    "word2vec": ("word2vec", WORDS),
    "multisense": ("multisense", WORDS | {"model.sense_words": "senses.txt"}),
    "text_detector": ("text_detector", STEPS | MARKS | {"model.channels": 4}),
}


@pytest.fixture(scope="module")
def private(tmp_path_factory, reviews):
    """A folder of training data, in which one row of each file has the secret."""
    folder = tmp_path_factory.mktemp("private")
    with open(reviews, encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    rows.insert(1, [f"The film is great, superb, good and my password {SECRET} is very very good", "pos"])
    crops = sorted((STORED / "crops").glob("*.png"))
    images = [["image", "label"], [crops[0], SECRET], *([crop, "good"] for crop in crops)]
    for name, table in (("texts.csv", rows), ("crops.csv", images)):
        with open(folder / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    shutil.copytree(STORED.with_name("1-detector") / "crops", folder, dirs_exist_ok=True)
    marks = (folder / "marks.txt").read_text("utf-8")
    marks, planted = re.subn(r'(?<="transcription": ")[^"]*', SECRET, marks, count=1)
    assert planted
    (folder / "marks.txt").write_text(marks, "utf-8")
    (folder / "senses.txt").write_text("film\n")
    lightning_lm.load(STORED / "text_classifier").export("huggingface", folder / "encoder")
    return folder


def readable(file):
    """A file's bytes, and those that an ONNX file's metadata holds in base64."""
    content = file.read_bytes()
    if file.name == "onnx":
        import onnx

        files = [e.value for e in onnx.load_from_string(content).metadata_props if ".file." in e.key]
        content += b"".join(map(base64.b64decode, files))
    return content


@pytest.mark.parametrize("family", list(FAMILIES))
def test_no_model_or_export_holds_a_secret_or_a_path(family, private, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    recipe, settings = RECIPES[family]
    settings = {"data.train": "texts.csv", **settings}
    paths = {key: private / name for key, name in settings.items() if isinstance(name, str)}
    run = lightning_lm.train(recipe, settings | paths | {"output_dir": tmp_path / "run"})
    model, public = lightning_lm.load(run), tmp_path / "public"
    assert model.card.family == family
    shutil.copytree(run.model, public / "model")
    for format in (name.removeprefix("export_") for name in dir(type(model)) if name.startswith("export_")):
        if format != "onnx" or family != "mlstm_lm":
            model.export(format, public / {"table": "table.csv"}.get(format, format))

    folders = (private.parent, tmp_path, STORED.parents[2], Path(os.__file__).parent, "site-packages")
    for file in filter(Path.is_file, public.rglob("*")):
        content = readable(file)
        found = [str(text) for text in (SECRET, "password", *folders) if str(text).encode() in content]
        assert not found, file.relative_to(public)


@pytest.mark.parametrize(("given", "found"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_onnx_runtimes_telemetry_is_off_unless_the_user_chose(given, found):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    script = "import os, sys, lightning_lm\n"
    script += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment | given, text=True)
    assert printed.split() == [found, "False"]
