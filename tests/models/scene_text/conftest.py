import pytest
import torch
from PIL import Image, ImageDraw

from lightning_lm.models.scene_text.network import SceneTextNetwork
from lightning_lm.models.scene_text.predictor import RecognizerPredictor
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.card import Card

WORDS = ["cab", "bad", "add", "dab", "abc", "cad", "ab", "dc"]


@pytest.fixture
def draw():
    def draw(text):
        image = Image.new("L", (16 * len(text) + 8, 32), 230)
        ImageDraw.Draw(image).text((4, 0), text, 20, font_size=26)
        return image

    return draw


@pytest.fixture
def make_set(tmp_path, draw):
    """A folder of images with a gt.txt."""

    def make_set(name="words", words=WORDS):
        folder = tmp_path / name
        folder.mkdir()
        for number, word in enumerate(words):
            draw(word).save(folder / f"{number}.png")
        (folder / "gt.txt").write_text("".join(f"{n}.png\t{word}\n" for n, word in enumerate(words)), "utf-8")
        return folder

    return make_set


@pytest.fixture
def make_predictor():
    """An untrained model whose readings depend on the image."""

    def make_predictor(**arguments):
        torch.manual_seed(0)
        network = SceneTextNetwork(
            SceneTextSettings(**{"charset": "abcd12", "channels": 16, "hidden_size": 8, **arguments})
        )
        with torch.no_grad():
            network.head.output.weight.normal_(std=3)
            for _ in range(20):
                network(torch.rand(2, network.preprocess.in_channels, 32, network.preprocess.width) * 2 - 1)
        return RecognizerPredictor(network.eval(), Card("scene_text"))

    return make_predictor
