"""The slim package, with only the packages of each extra. `core/test_exports.py` serves each family."""

import pytest

import lightning_lm

PLUGINS = """
import lightning, torch
from lightning.pytorch.demos import BoringModel
from lightning_lm import UserError, plugins

for name in plugins.__all__:
    try:
        getattr(plugins, name)
    except UserError as error:
        print(name, str(error).rpartition("&& ")[2])

class Model(BoringModel):
    def configure_optimizers(self):
        return plugins.FusedAdam(self.parameters(), lr=0.01)

model = Model()
before = model.layer.weight.clone()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy=plugins.LargeBatchDDPStrategy(global_batch_size=4),
    plugins=[plugins.ScaledPrecision()],
    callbacks=[plugins.ExactResume()],
    max_steps=4,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model)
assert not torch.equal(before, model.layer.weight) and trainer.checkpoint_callback.best_model_path
"""
LACKING = """
import sys
import lightning_lm
from lightning_lm.cli.main import main
from lightning_lm.io.images import read_image

for attempt in (
    lambda: lightning_lm.load("mlstm-sentiment"),
    lambda: lightning_lm.TextClassifier,
    lambda: lightning_lm.load("typo.onnx"),
    lambda: read_image(b"%PDF-1.7"),
):
    try:
        attempt()
    except lightning_lm.UserError as error:
        print(error)

sys.stderr = sys.stdout
assert main(["train"]) == 2
for table in ("input=old.csv", "input=hf:owner/set", "output=a.xlsx", "output=a.parquet"):
    assert main(["predict", "checkpoint=model.onnx", "input=new.csv", table]) == 2
main(["predict", "checkpoint=model.onnx", "input=new.csv"])
"""


def test_the_plugins_train_beside_lightning_alone(slim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert slim("plugins", "-c", PLUGINS) == "ParameterServerStrategy pip install .\n"  # for numba


def test_what_serving_lacks_gives_its_install_command(slim, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    lightning_lm.MLSTMClassifier(labels=["a", "b"], hidden_size=4, cleaning="nvidia").predictor().export(
        "onnx", "model.onnx"
    )
    for name, encoding in (("new.csv", "utf-8"), ("old.csv", "cp1252")):
        (tmp_path / name).write_text("text\nOù est le café?\n", encoding)
    *lines, answer = slim("serving", "-c", LACKING).splitlines()
    commands = [line.rpartition("pip install ")[2] for line in lines if "This needs" in line]
    assert commands == [".", ".", "pypdfium2.", ".", "chardet", '".[datasets]"', "openpyxl", '".[parquet]"']
    assert "The checkpoint 'typo.onnx' does not exist." in lines and '"prediction"' in answer
