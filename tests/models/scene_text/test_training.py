import csv
import math
import sys
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from safetensors.torch import load_file
from torch import nn

import lightning_lm
from lightning_lm import SceneTextData, SceneTextRecognizer, UserError
from lightning_lm.models.scene_text import mixing
from lightning_lm.tasks.pictures.fonts import bundled_folder

FONT = bundled_folder() / "DejaVuSans.ttf"
TINY = ["model.channels=16", "model.hidden_size=8", "model.width=32", "data.batch_size=2", "optimizer=adam"]


def attached(data, module=None, **options):
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **options)
    data.attach((module or SceneTextRecognizer("abcd", channels=16, width=32)).collator())
    data.trainer = trainer
    return data


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def texts(data, batch):
    return [data.collator.charset.decode(row[row >= 0].tolist()) for row in batch["labels"]]


def test_the_recipe_learns_and_every_verb_takes_its_run(cli, make_set, tmp_path):
    words, run = make_set(), tmp_path / "run"
    size = ["model.channels=32", "model.hidden_size=8", "model.width=48", "data.batch_size=8"]
    options = ["data.augment=false", "model.charset=auto", "optimizer.lr=0.02", "trainer.max_steps=90"]
    cli(
        "train",
        "recipe=scene_text",
        f"data.train={words}",
        f"data.val={words}",
        f"output_dir={run}",
        *size,
        *options,
    )
    rows = cli("predict", f"checkpoint={run}", f"input={words}", "allow=abcd").rows
    assert [row["prediction"] for row in rows] == [row["label"] for row in rows]

    other = make_set("other", ["cab", "bad", "add", "dab"])
    (other / "gt.txt").write_text("0.png\tCAB!\n1.png\tbat\ngone.png\tadd\n3.png\tdab\n")
    scored = cli("evaluate", f"checkpoint={run}", f"data.test={words},{other}")
    assert scored.json["word_accuracy"] == 10 / 12 and scored.json["unreadable_images"] == 1
    assert [each["word_accuracy"] for each in scored.json["sets"].values()] == [1, 0.5]
    assert "gone.png" in scored.err and "'bat'" in scored.err
    exact = cli("evaluate", f"checkpoint={run}", f"data.test={other}", "data.case_sensitive=true")
    assert exact.json["word_accuracy"] == 0.25

    cli("explain", f"checkpoint={run}", f"input={other}", f"output={tmp_path}/sheet.html")
    assert "wrong: 3" in (tmp_path / "sheet.html").read_text("utf-8")  # "CAB!" is not "cab"
    assert "gone.png" in cli("predict", f"checkpoint={run}", f"input={other}").rows[2]["error"]


@pytest.mark.parametrize(
    ("recipe", "hardware"),
    [
        ("scene_text", "cpu_fp16"),
        ("scene_text", "cpu_ddp"),
        ("scene_text_trba", "cpu_fp16"),
        pytest.param("scene_text_trba", "cpu_ddp", marks=pytest.mark.slow),
    ],
)
def test_adam_trains_in_fp16_and_on_two_processes(cli, make_set, tmp_path, recipe, hardware):
    words = make_set(words=["ab", "dc", "cab"])
    data = [f"data.train={words}", f"data.val={words}", "data.augment=false", "data.batch_size=3"]
    length = [
        "trainer.max_steps=6",
        "trainer.log_every_n_steps=1",
        "schedule.name=constant",
        "optimizer.lr=1e-3",
    ]
    scale = ["hardware.loss_scale.scale=256"] * (hardware == "cpu_fp16")
    result = cli(
        "train",
        f"recipe={recipe}",
        f"hardware={hardware}",
        f"output_dir={tmp_path}/run",
        *TINY,
        *data,
        *length,
        *scale,
    )
    with open(next((tmp_path / "run").glob("*.csv"))) as file:
        losses = [float(row["train_loss"]) for row in csv.DictReader(file) if row["train_loss"]]
    assert len(losses) == 6 and all(map(math.isfinite, losses)) and losses[-1] < 0.99 * losses[0]
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())
    assert result.json["val_images"] == 3


class Crash(Callback):
    armed = True

    def on_train_batch_start(self, trainer, module, batch, index):
        if Crash.armed and trainer.global_step == 3:
            raise ZeroDivisionError


class Strips(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(1, channels, (32, 4), 4)


@pytest.fixture
def mine(monkeypatch):
    """This file, importable as a user's own module."""
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


def test_a_resumed_mix_ends_on_the_same_weights(cli, make_set, tmp_path, mine, monkeypatch):
    mix = [f"data.train={make_set()}", "data.synthetic=0.5", f"data.fonts={FONT}", "model.charset=abcd"]
    command = [
        "train",
        "recipe=scene_text",
        *TINY,
        *mix,
        "trainer.max_steps=6",
        "checkpointing.every_steps=2",
    ]
    cli(*command, f"output_dir={tmp_path}/whole")
    with pytest.raises(ZeroDivisionError):
        cli(*command, f"output_dir={tmp_path}/cut", "callbacks.crash._target_=mine.Crash")
    monkeypatch.setattr(Crash, "armed", False)
    cli("train", f"resume={tmp_path}/cut", "trust_code=true")
    torch.testing.assert_close(weights(tmp_path / "cut"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_a_resume_finds_its_backgrounds_from_any_folder_and_refuses_others(cli, tmp_path, draw, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (photos := tmp_path / "photos").mkdir()
    draw("     ").resize((200, 200)).save(photos / "wall.png")
    drawn = [
        f"data.fonts={FONT}",
        "data.backgrounds=photos",
        "model.charset=abcd",
        "trainer.limit_val_batches=1",
    ]
    cli("train", "recipe=scene_text", *TINY, *drawn, "trainer.max_steps=1", "output_dir=run")
    monkeypatch.chdir("run")
    assert cli("train", "resume=.", "trainer.max_steps=2").json["steps"] == 2
    draw("     ").resize((300, 200)).save(photos / "wall.png")
    assert "data.backgrounds is not what it was" in cli("train", "resume=.", expect=2).err


def test_with_no_data_a_users_stage_trains_on_synthetic_words(cli, tmp_path, mine, draw):
    stage = ["model.extractor._target_=mine.Strips", "model.extractor.channels=6"]
    run = tmp_path / "run"
    result = cli(
        "train",
        "recipe=scene_text",
        *TINY,
        *stage,
        f"data.fonts={FONT}",
        "trainer.max_steps=2",
        f"output_dir={run}",
    )
    assert result.json["val_images"] == 256
    with pytest.raises(UserError, match=r"extractor=.*Strips"):
        lightning_lm.load(run)
    draw("ab").save(tmp_path / "ab.png")
    (row,) = cli("predict", f"checkpoint={run}", f"input={tmp_path}/ab.png", *stage).rows
    assert row["confidence"] == lightning_lm.load(run, extractor=Strips(6)).predict(draw("ab"))[0].confidence


def test_sources_mix_by_ratio_whatever_the_layout(make_set):
    sets = [make_set("first", ["a", "aa", "ab"]), make_set("second", ["c"] * 9)]
    data = attached(SceneTextData(sets, ratios=[3, 1], batch_size=4))
    whole = list(data.train_dataloader())
    assert Counter(text for batch in whole for text in texts(data, batch)) == {
        "a": 3,
        "aa": 3,
        "ab": 3,
        "c": 3,
    }
    halves = attached(
        SceneTextData(sets, ratios=[3, 1], batch_size=2, num_workers=1), accumulate_grad_batches=2
    )
    parts = list(halves.train_dataloader())
    assert torch.equal(parts[4]["images"], whole[2]["images"][::2])
    assert torch.equal(parts[5]["images"], whole[2]["images"][1::2])
    with pytest.raises(UserError, match="each of the 2 sources"):
        attached(SceneTextData(sets, ratios=[1])).train_dataloader()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=5), st.integers(1, 9))
def test_a_mix_takes_each_stream_in_order_and_in_proportion(ratios, size):
    batches = [mixing.mixed_batch(ratios, step, size) for step in range(40)]
    assert all(len(batch) == size for batch in batches)
    for stream, ratio in enumerate(ratios):
        positions = [position for batch in batches for which, position in batch if which == stream]
        assert positions == list(range(len(positions)))
        assert abs(len(positions) - 40 * size * ratio / sum(ratios)) <= len(ratios)


@pytest.mark.parametrize("checked", [100, 0], ids=["small", "large"])
def test_unusable_rows_are_reported_and_never_trained_on(make_set, caplog, monkeypatch, checked):
    monkeypatch.setattr(mixing, "CHECKED_IMAGES", checked)
    words = make_set(words=["AB", "bad", "a b", "aaaaa", "", "dab"])
    (words / "1.png").write_bytes(b"damaged")
    data = attached(SceneTextData(words, batch_size=12))
    assert set(texts(data, next(iter(data.train_dataloader())))) == {"ab", "dab"}
    for report in (
        "1.png",
        "outside the charset",
        "'a b'",
        "too long",
        "'aaaaa'",
        "1 of 6 rows have no label",
    ):
        assert report in caplog.text
    with pytest.raises(UserError, match=r"nothing to train on.*model\.charset=auto"):
        attached(SceneTextData(make_set("other", ["дом"]))).train_dataloader()


@pytest.mark.parametrize("head", ["ctc", "attention"])
def test_a_new_charset_and_size_keep_what_was_learned(tmp_path, head):
    torch.manual_seed(0)
    old = SceneTextRecognizer("abc", rectifier="tps", head=head, channels=16, hidden_size=8, width=32).eval()
    old.save_pretrained(tmp_path / "old")
    new = SceneTextRecognizer.from_pretrained(tmp_path / "old", charset="字ca", width=64).eval()
    images, reserved = torch.randn(1, 1, 32, 64), old.network.head.reserved
    frames, kept = new.network.encode(images), list(range(reserved))
    before = old.network.head(frames, torch.tensor([[0, 2]]))[..., [*kept, reserved, reserved + 2]]
    after = new.network.head(frames, torch.tensor([[2, 1]]))[..., [*kept, reserved + 2, reserved + 1]]
    torch.testing.assert_close(after, before)
    torch.testing.assert_close(new.network.rectifier.state_dict(), old.network.rectifier.state_dict())


def test_the_suite_runs(cli):
    rows = cli(
        "bench", "suite=scene_text", "quick=true", "cases=[train,infer_int8_crnn,info_winograd_crnn]"
    ).rows
    assert [row["case"] for row in rows] == [
        "infer_int8_crnn",
        "info_winograd_crnn",
        "train_crnn",
        "train_trba",
    ]
    assert all(row["ratio"] > 0 for row in rows)
