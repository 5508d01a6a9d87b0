"""No verb replaces an input, or anything else unasked, and a failure leaves the earlier result."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

import lightning_lm
from lightning_lm import UserError
from lightning_lm.io import storage
from lightning_lm.store.loader import open_model
from lightning_lm.store.runs import Run

STORED = Path(__file__).parents[1] / "formats" / "1"
TOPICS, CLASSIFIER = f"checkpoint={STORED}/lda", f"checkpoint={STORED}/mlstm_classifier"
TINY = {"model.hidden_size": 4, "data.batch_size": 2, "data.seq_length": 8, "trainer.max_steps": 4}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)
    monkeypatch.setattr("lightning_lm.MLSTMLanguageModel.sample_for_log", lambda self: None)
    os.mkdir("data")
    shutil.copy(STORED / "texts.csv", "data/a.csv")


def contents(folder="."):
    return {name: storage.read_bytes(storage.join(folder, name)) for name in storage.files_in(folder)}


def test_no_verb_replaces_an_input(cli, tmp_path):
    for name in ("soft.html", "soft.png"):
        os.symlink("data/a.csv", name)
    os.link("data/a.csv", "hard.csv")
    shutil.copytree(STORED / "lda", "runs/lda")
    shutil.copytree(STORED / "crops", "crops")
    image = next(Path("crops").rglob("*.png"))
    Path("list.csv").write_text(f"image,label\n{image},a\n")
    Path("names.csv").write_text("topic,name\n0,mine\n")
    before = contents()
    for command in (
        f"export {TOPICS} format=table input=data/a.csv output=data/a.csv",
        f"export {TOPICS} format=table input=data output={tmp_path}/data/../data/a.csv",
        f"export {TOPICS} format=table input=data/*.csv output=hard.csv",
        f"export {TOPICS} format=table names=names.csv output=file://{tmp_path}/names.csv",
        f"export {TOPICS} format=lightlda input=data/a.csv output=data",
        f"explain {TOPICS} input=data output=soft.html",
        f"explain checkpoint={STORED}/scene_text input=list.csv output={image}",
        f"evaluate {CLASSIFIER} data.test=data output=soft.png",
        f"predict {CLASSIFIER} input=data output=data/a.csv",
        "predict checkpoint=runs/lda text=a output=runs/lda/model/vocabulary.tsv",
        "predict checkpoint=runs/lda text=a output=runs/lda/metrics.json",
        "compare input=runs output=runs/lda/metrics.json",
        "compare input=runs output=runs/lda/curves.csv",
        "convert input=runs/lda output=runs/lda/model",
        "train recipe=lda data.train=runs/lda/model/vocabulary.tsv output_dir=runs/lda",
    ):
        assert "never overwritten" in cli(*command.split(), "overwrite=true", expect=2).err, command
    with pytest.raises(UserError, match="never overwritten"):
        lightning_lm.load("runs/lda").export("table", "data/a.csv", input="data")
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        f"explain {TOPICS} output=run/a.html",
        f"evaluate {CLASSIFIER} data.test=data output=run/a.png",
        "predict checkpoint=run input=data output=run/a.csv",
        "compare input=. output=run/a.csv",
    ],
)
def test_anything_else_is_replaced_only_when_asked(cli, command):
    shutil.copytree(STORED / "lda", "run")
    output = Path(command.rpartition("=")[2])
    output.write_text("mine")
    assert "overwrite=true" in cli(*command.split(), expect=2).err and output.read_text() == "mine"
    cli(*command.split(), "overwrite=true")
    assert output.read_bytes() != b"mine"


def test_a_sweeps_table_is_guarded_and_its_jobs_share_no_output(cli):
    shutil.copy("data/a.csv", "data/results.csv")
    before, sweep = contents(), ["evaluate", "-m", CLASSIFIER, "output_dir=data"]
    assert "overwrite=true" in cli(*sweep, "data.test=data/a.csv", expect=2).err
    for source in ("data", "choice(data/a.csv,data/results.csv)"):
        assert "never overwritten" in cli(*sweep, f"data.test={source}", "overwrite=true", expect=2).err
    assert contents() == before
    cli("predict", "-m", CLASSIFIER, "text=a", "batch_size=1,2", "output=out.csv.gz")
    assert sorted(os.listdir()) == ["data", "out-0.csv.gz", "out-1.csv.gz"]


@pytest.fixture(params=["disk", "current folder", "bucket"])
def place(request, tmp_path, monkeypatch):
    if request.param == "bucket":
        return f"{request.getfixturevalue('bucket')}/{tmp_path.name}/a[1]"
    os.mkdir("out")
    if request.param == "current folder":
        monkeypatch.chdir("out")
    return f"{tmp_path}/out"


def test_a_failed_export_leaves_the_earlier_one(place, monkeypatch):
    lightning_lm.load(STORED / "xlnet").export("huggingface", place)
    storage.write_bytes(f"{place}/LICENSE", b"mine")
    before, write = contents(place), storage.write_bytes

    def until_full(location, content):
        if location.endswith("tokenizer_config.json"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(location, content + b" ")

    monkeypatch.setattr(storage, "write_bytes", until_full)
    with pytest.raises(OSError, match="No space"):
        lightning_lm.load(STORED / "xlnet").export("huggingface", place)
    assert contents(place) == before


def test_saving_over_a_model_keeps_the_users_files_and_none_of_the_models(place):
    for name, content in contents(STORED / "lda/model").items():
        storage.write_bytes(f"{place}/{name}", content)
    own = {"README.md": b"Mine.", "notes/[1].txt": b"Also mine."}
    for name, content in own.items():
        storage.write_bytes(f"{place}/{name}", content)
    lightning_lm.MLSTMLanguageModel(4).save_pretrained(place)
    found = contents(place)
    assert found.keys() == {"card.yaml", "model.safetensors", *own} and own.items() < found.items()
    assert os.path.exists(os.getcwd()) and open_model(place).card.family == "mlstm_lm"


class Fails(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise UserError("Out of luck.")


@pytest.mark.parametrize("place", ["disk", "bucket"], indirect=True)
def test_a_run_stays_whole_until_its_replacement_is(place, reviews, monkeypatch):
    job = TINY | {"data.train": reviews, "output_dir": place, "checkpointing.every_steps": 1}
    job |= {"trainer.val_check_interval": 1, "trainer.limit_val_batches": 1, "trainer.limit_test_batches": 0}
    run = lightning_lm.train("mlstm_lm", job | {"trainer.max_steps": 1, "model.hidden_size": 5})
    own = {"model/README.md": b"Mine.", "model/LICENSE": b"Mine too.", "notes.txt": b"And this."}
    for name, content in own.items():
        storage.write_bytes(run.path(name), content)
    before = contents(place)
    with pytest.raises(UserError, match="Out of luck"):
        lightning_lm.train("mlstm_lm", job | {"overwrite": True, "callbacks.fails": Fails(3)})
    assert before.items() < contents(place).items()

    move = storage.move
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # as if killed among the renames
        patch.setattr(
            storage, "move", lambda old, new: 1 / 0 if new.endswith("curves.csv") else move(old, new)
        )
        lightning_lm.train(overrides={"resume": place, "callbacks.fails": Fails(0)})
    lightning_lm.train(overrides={"resume": place, "callbacks.fails": Fails(0)})
    assert run.is_finished() and run.checkpoints() == [run.checkpoint_path(3), run.checkpoint_path(4)]
    assert open_model(run).card.arguments["hidden_size"] == run.config["model"]["hidden_size"] == 4
    assert own.items() < contents(place).items() and not storage.exists(Run(place, replacement=True))


def test_a_replacement_keeps_what_its_own_callbacks_saved(reviews):
    job = TINY | {"data.train": reviews, "output_dir": "run", "data.split": [1], "overwrite": True}
    lightning_lm.train("mlstm_lm", job)
    lightning_lm.train(
        "mlstm_lm",
        job
        | {"trainer.max_steps": 1, "callbacks.own": ModelCheckpoint(filename="own", every_n_train_steps=1)},
    )
    assert sorted(os.listdir("run/checkpoints")) == ["own.ckpt", "step-00000001.ckpt"]
