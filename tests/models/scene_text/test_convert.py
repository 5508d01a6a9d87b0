import json

import numpy as np
import pytest
import torch
from lightning_lm.benchmarks.scene_text_baseline import Baseline

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.io.images import read_image
from lightning_lm.models.scene_text.convert import ENGLISH_G2, convert
from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.models.scene_text.predictor import RecognizerPredictor
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.foreign import Foreign
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC


def saved(folder, weights):
    torch.save({f"module.{key}": tensor for key, tensor in weights.items()}, folder / "original.pth")
    return Foreign(str(folder / "original.pth"))


@pytest.mark.parametrize("name", ["TPS-ResNet-BiLSTM-Attn", "None-VGG-BiLSTM-CTC", "None-RCNN-None-CTC"])
def test_the_originals_outputs(shared, name):
    folder = shared / "parity" / "scene_text"
    expected = json.loads((folder / "expected.json").read_text())["files"][f"{name}.pth"]["results"]
    paths, tolerance = [folder / row["image"] for row in expected], 1e-2 if "TPS" in name else 1e-3
    model = lightning_lm.load(folder / f"{name}.pth")
    results = model.predict(paths)
    assert [result.prediction for result in results] == [row["text"] for row in expected]
    assert [r.confidence for r in results] == pytest.approx(
        [row["confidence"] for row in expected], tolerance
    )
    model.network.head.stop_early = False
    logits = model.logits(to_batch([model.network.preprocess(read_image(path)) for path in paths]))
    np.testing.assert_allclose(logits, np.load(folder / f"{name}.logits.npy"), atol=tolerance)
    if "RCNN" not in name:
        baseline = Baseline(ALPHANUMERIC, trba="TPS" in name, channels=64, hidden=32).eval()
        baseline.load_state_dict({k[7:]: v for k, v in torch.load(folder / f"{name}.pth").items()})
        read = baseline.read(
            list(map(read_image, paths)), lambda inputs: baseline(torch.from_numpy(inputs["images"])).numpy()
        )
        assert [text for text, _ in read] == [r["text"] for r in expected]


@pytest.mark.parametrize("trba", [False, True])
def test_loss_and_gradient_match_the_plain_model(tmp_path, trba):
    torch.manual_seed(0)
    baseline, images = Baseline("abc", trba=trba, channels=16, hidden=8), torch.randn(2, 1, 32, 100)
    model = convert(saved(tmp_path, baseline.state_dict()), charset="abc")
    network = SceneTextNetwork(SceneTextSettings(**model.card.arguments))
    network.load_state_dict(model.network_weights)
    labels = torch.tensor([[0, 0, 2], [1, -1, -1]])
    losses = network.head.loss(network(images, labels), labels), baseline.loss(images, ["aac", "b"])
    assert losses[0].item() == pytest.approx(losses[1].item(), 1e-4)
    sum(losses).backward()
    ours, theirs = (
        network.sequence.projections[0].weight.grad,
        baseline.SequenceModeling[0].linear.weight.grad,
    )
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()


def test_what_is_assumed_is_said_and_what_is_unknown_is_asked(tmp_path, caplog):
    weights = Baseline(ALPHANUMERIC, trba=True, channels=16, hidden=8).state_dict()
    card = convert(saved(tmp_path, weights), resize="pad").card
    assert "height=32" in caplog.text and "resize" not in caplog.text and "assumed" in card.notes[0]
    assert (card.arguments["charset"], card.arguments["resize"]) == (ALPHANUMERIC, "pad")
    with pytest.raises(UserError, match="36 characters"):
        convert(saved(tmp_path, weights), charset="abc")
    with pytest.raises(UserError, match="height=32 width=100"):
        convert(saved(tmp_path, weights), width=200)
    del weights["FeatureExtraction.ConvNet.conv2.weight"]
    with pytest.raises(UserError, match="not a whole"):
        convert(saved(tmp_path, weights))
    assert convert(saved(tmp_path, {"other.weight": torch.zeros(1)})) is None


def test_easyocrs_layout_brings_its_own_settings(tmp_path, draw):
    weights = Baseline(ENGLISH_G2, trba=False, channels=256).state_dict()
    shape = RecognizerPredictor.from_stored(convert(saved(tmp_path, weights))).network.preprocess
    assert shape(draw("harbour")).shape == (64, 256, 1)
    assert shape(draw("ab")).shape == shape(draw("ab").rotate(90, expand=True)).shape == (64, 128, 1)
    assert shape(draw("ab"), fixed_width=True).shape == (64, 256, 1)
