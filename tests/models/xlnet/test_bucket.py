"""Weights and runs in an object store, with the tokenizer and the data on the local disk."""

import fsspec
import pytest
import torch

from lightning_lm.io import storage
from lightning_lm.store.loader import open_model


def test_a_run_starts_from_a_bucket_stays_there_and_resumes(
    bucket, start, opinions, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("config.json", "model.safetensors"):
        fsspec.filesystem("s3").put_file(str(start / name), f"{bucket}/released/{name}")
    data = opinions / "singles.csv"
    common = ["recipe=xlnet_stsb", "model.task=null", f"data.train={data}", "hardware=cpu"]
    common += ["schedule.total_steps=6", "checkpointing.every_steps=1", "optimizer.lr=1e-2"]
    remote = [f"init_from={bucket}/released", f"model.tokenizer={start / 'spiece.model'}"]

    cli("train", *common, *remote, f"output_dir={bucket}/run", "trainer.max_steps=3")
    assert "already holds a run" in cli("train", *common, *remote, f"output_dir={bucket}/run", expect=2).err
    cli("train", f"resume={bucket}/run", "trainer.max_steps=6")
    assert storage.names_in(f"{bucket}/run/checkpoints") == ["step-00000005.ckpt", "step-00000006.ckpt"]
    assert {"curves.png", "metrics.json", "model"} <= set(storage.names_in(f"{bucket}/run"))
    assert not list(tmp_path.iterdir())  # as a folder named "s3:" would

    cli("train", *common, f"init_from={start}", "output_dir=local", "trainer.max_steps=6")
    last = [open_model(f"{run}/checkpoints/step-00000006.ckpt").weights for run in ("local", f"{bucket}/run")]
    torch.testing.assert_close(*last, rtol=0, atol=0)

    assert cli("evaluate", f"checkpoint={bucket}/run", f"data.test={data}").json["rows"] == 160
    cli("export", f"checkpoint={bucket}/run/model", "format=huggingface", f"output={bucket}/export")
    answers = [
        cli("predict", f"checkpoint={bucket}/{name}", "text=superb").json for name in ("run", "export")
    ]
    # The export's output layer has taken in the temperature, in fp32.
    assert answers[0]["probabilities"] == pytest.approx(answers[1]["probabilities"], abs=1e-7)
