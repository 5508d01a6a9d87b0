"""With a tiny threshold every table is large. The oracle is the same model in single files."""

import shutil

import numpy as np
import pytest

import lightning_lm
from lightning_lm.models.embeddings import matrices
from lightning_lm.paramserver import table

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize("kind", ["vector_run", "sense_run"])
def test_a_streamed_model_gives_what_the_whole_one_gives(request, kind, tmp_path, monkeypatch):
    run = request.getfixturevalue(kind)
    whole = lightning_lm.load(run)
    monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", "0.001")
    lightning_lm.from_pretrained(run).save_pretrained(tmp_path / "large")
    monkeypatch.setattr(matrices, "_NUMBERS_AT_ONCE", 150)
    monkeypatch.setattr(table, "gathered", lambda *_: pytest.fail("A table was read whole."))
    large = lightning_lm.load(tmp_path / "large")
    assert isinstance(large.vectors, matrices.StreamedMatrix)
    assert np.array_equal(large.vectors, whole.vectors)
    assert np.array_equal(large.embed(["a1 b2", "none"]), whole.embed(["a1 b2", "none"]))
    assert large.neighbours("both") == pytest.approx(whole.neighbours("both"), abs=1e-6)
    assert large.predict(["both"])[0].prediction == whole.predict(["both"])[0].prediction
    format = "word2vec" if kind == "vector_run" else "multisense_binary"
    for name, model in (("a", whole), ("b", large)):
        model.export(format, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("setting", ["model.ngrams=null", "model.ngrams=true", "model.keep_outputs=false"])
def test_a_large_model_is_fine_tuned_like_a_small_one(cli, small, tmp_path, monkeypatch, setting):
    (text := tmp_path / "more.txt").write_text("a1 a2 new a3 a4 new\n" * 50)
    for name, megabytes in (("whole", "256"), ("parts", "0.001")):
        monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", megabytes)
        cli("train", "recipe=word2vec", *small, setting, f"output_dir={tmp_path / name}")
        assert (tmp_path / name / "model/tables").exists() == (name == "parts")
        lightning_lm.from_pretrained(tmp_path / name)
        more = [f"init_from={tmp_path / name}", f"data.train={text}", "trainer.max_epochs=1"]
        cli("train", "recipe=word2vec", *more, f"output_dir={tmp_path / name}2")
    whole, parts = (lightning_lm.load(tmp_path / name) for name in ("whole2", "parts2"))
    assert "new" in parts.words and np.array_equal(whole.vectors, parts.vectors)


def test_a_run_resumed_within_an_epoch_reports_the_whole_epochs_loss(cli, small, tmp_path):
    job = ["train", "recipe=word2vec", *small, "checkpointing.every_steps=3", "checkpointing.keep=9"]
    whole = cli(*job, f"output_dir={tmp_path}/whole").json
    (tmp_path / "whole/checkpoints/step-00000024.ckpt").unlink()
    shutil.rmtree(tmp_path / "whole/model")
    (tmp_path / "whole/metrics.json").unlink()
    assert cli("train", f"resume={tmp_path}/whole").json["train_loss"] == whole["train_loss"]
