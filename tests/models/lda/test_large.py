"""With a tiny threshold every table is large. The oracle is the same run in single files."""

import numpy as np
import pytest
import torch

import lightning_lm
from lightning_lm.paramserver import on_disk, table
from lightning_lm.store.runs import Run

TEXTS = ["a1 a2 a3 b4", "c1 c1 d7 unknown", "nothing"]


def test_a_streamed_model_gives_what_the_whole_one_gives(cli, topic_run, planted, tmp_path, monkeypatch):
    def results(folder):
        model, out = lightning_lm.load(folder), tmp_path / str(len(list(tmp_path.iterdir())))
        model.export("lightlda", out)
        scores = cli("evaluate", f"checkpoint={folder}", f"data.test={planted}").json
        files = {path.name: path.read_text() for path in out.iterdir()}
        return model.topics(top=5), model.predict(TEXTS), files, scores

    *whole, scores = results(topic_run.folder)
    monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", "0.0001")
    lightning_lm.TopicModel.from_pretrained(topic_run).save_pretrained(tmp_path / "large")
    monkeypatch.setattr(on_disk, "CHUNK_BYTES", 300)
    monkeypatch.setattr(table, "gathered", lambda *_: pytest.fail("The counts were read whole."))
    *streamed, again = results(tmp_path / "large")
    assert streamed == whole and again == pytest.approx(scores)


@pytest.mark.ray
@pytest.mark.slow
def test_workers_store_their_own_topics(cli, planted, tmp_path, monkeypatch):
    job = ["recipe=lda", "hardware=param_server", f"data.train={planted}", "model.num_topics=4"]
    job += ["data.batch_size=1500", "trainer.max_epochs=3", "hardware.strategy.staleness=0"]
    for name, megabytes in (("whole", "256"), ("parts", "0.0001")):
        monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", megabytes)
        cli("train", *job, f"output_dir={tmp_path / name}")
        state = torch.load(Run(tmp_path / name).checkpoints()[-1])["assignments"]
        assert ("topics" in state) == (name == "whole")
        cli("train", f"resume={tmp_path / name}", "hardware=cpu", "trainer.max_epochs=5")
    whole, parts = (lightning_lm.load(tmp_path / name).network.counts.get() for name in ("whole", "parts"))
    assert np.array_equal(whole.to_dense(), parts.to_dense())
