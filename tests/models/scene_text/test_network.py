import copy
import itertools

import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from torch import nn

from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.extractors import Standardise
from lightning_lm.models.scene_text.heads import AttentionHead, CTCHead
from lightning_lm.models.scene_text.network import SceneTextNetwork
from lightning_lm.models.scene_text.rectifier import ThinPlateSpline, spline_basis
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, Charset

STAGES = {
    "rectifier": ("none", "tps"),
    "extractor": ("vgg", "rcnn", "resnet"),
    "sequence": ("none", "bilstm"),
    "head": ("ctc", "attention"),
}
ORIGINAL_SIZES = {
    "vgg": (5_568_805, 6_584_102, 8_451_621, 9_148_710),
    "rcnn": (1_878_949, 2_894_246, 4_761_765, 5_458_854),
    "resnet": (44_282_885, 45_298_182, 47_165_701, 47_862_790),
}


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("choices", list(itertools.product(*STAGES.values())), ids="-".join)
def test_every_combination_learns_and_folds(choices):
    torch.manual_seed(0)
    stages = dict(zip(STAGES, choices, strict=True))
    network = SceneTextNetwork(
        SceneTextSettings(charset="abc", **stages, channels=16, hidden_size=8, width=32, max_length=4)
    )
    images, labels = torch.randn(2, 1, 32, 32), torch.tensor([[0, 0, 2], [1, -1, -1]])
    network.head.loss(network(images, labels), labels).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert next(network.extractor.parameters()).grad.any()
    assert network.frames == (7 if stages["extractor"] == "vgg" else 9)
    with torch.no_grad():
        before = network.eval().encode(images)
        assert (network.fold_norms().encode(images) - before).abs().max() < 1e-4 * before.abs().max()


def test_sizes_are_the_originals():
    for extractor, expected in ORIGINAL_SIZES.items():
        found = []
        for sequence, head in itertools.product(STAGES["sequence"], STAGES["head"]):
            stages = {"extractor": extractor, "sequence": sequence, "head": head}
            with torch.device("meta"):
                found.append(
                    size(
                        SceneTextNetwork(
                            SceneTextSettings(
                                charset=ALPHANUMERIC, **stages, channels=512, hidden_size=256, width=16
                            )
                        )
                    )
                )
        assert tuple(found) == expected
    assert size(ThinPlateSpline(1, 32, 100)) == 1_692_392


def test_the_spline_is_scipys():
    anchors = np.array([(x, y) for y in (-1, 1) for x in np.linspace(-1, 1, 5)])
    moved = anchors + np.random.default_rng(0).normal(0, 0.2, anchors.shape)
    pixels = [((2 * column + 1) / 12 - 1, (2 * row + 1) / 8 - 1) for row in range(8) for column in range(12)]
    expected = RBFInterpolator(anchors, moved, kernel="thin_plate_spline")(pixels)
    np.testing.assert_allclose(spline_basis(10, 8, 12).numpy() @ moved, expected, atol=1e-4)


def test_the_grid_stays_in_fp32():
    spline = ThinPlateSpline(1, 32, 40).eval()
    stripes = torch.tensor([-1.0, 1.0]).repeat(1, 1, 32, 20)
    expected = spline(stripes)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(spline(stripes), expected)
    assert (copy.deepcopy(spline).half()(stripes.half()) - expected).abs().max() < 0.03


def test_ctc_merges_repeats_and_then_drops_blanks():
    head = CTCHead(4, 2)
    chances = torch.eye(3)[torch.tensor([[1, 1, 0, 1, 2, 2], [0, 0, 0, 0, 0, 0]])] * 0.7 + 0.1
    rows, confidences = head.decode(chances.log())
    assert rows == [[0, 0, 1], []]
    assert confidences == pytest.approx([0.8**6] * 2)


def test_ctc_loss_leaves_an_apple_gpu_for_the_cpu(monkeypatch):
    class OnMps(torch.Tensor):
        device = torch.device("mps")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    head, logits, labels = CTCHead(4, 2), torch.randn(2, 4, 3), torch.tensor([[0, 1], [1, -1]])
    wanted = head.loss(logits, labels)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: (tensor, device.type))
    loss, device = head.loss(logits.as_subclass(OnMps), labels.as_subclass(OnMps))
    assert type(loss) is torch.Tensor and (loss, device) == (wanted, "mps")


def test_ctc_loss_sums_over_paths_and_fits_says_when_there_are_none():
    head, logits = CTCHead(4, 2), torch.randn(1, 4, 3, generator=torch.Generator().manual_seed(0)).half()
    chances = logits[0].double().softmax(1)
    for label in ([0], [0, 0], [0, 1, 0, 1], [0, 0, 1], [0, 0, 1, 0], [1, 1, 1]):
        paths = itertools.product(range(3), repeat=4)
        paths = [path for path in paths if [k - 1 for k, _ in itertools.groupby(path) if k] == label]
        assert head.fits(label, 4) == bool(paths)
        if paths:
            expected = -sum(chances[range(4), path].prod() for path in paths).log() / len(label)
            assert head.loss(logits, torch.tensor([[*label, -1]])).item() == pytest.approx(
                expected.item(), 1e-5
            )


def test_attention_keeps_the_last_character_and_hides_its_tokens():
    chances = torch.eye(4)[torch.tensor([[2, 3, 2], [2, 0, 1], [1, 2, 2]])] * 0.6 + 0.1
    rows, confidences = AttentionHead(4, 2).decode(chances.log())
    assert rows == [[0, 1, 0], [0], []]
    assert confidences == pytest.approx([0.7**3, 0.7**2, 0])


def test_stopping_early_changes_no_text():
    torch.manual_seed(1)
    head, frames = AttentionHead(8, 3, 16), torch.randn(3, 5, 8)
    labels = torch.tensor([[0, 1], [2, -1], [1, 1]])
    optimizer = torch.optim.Adam(head.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        head.loss(head(frames, labels), labels).backward()
        optimizer.step()
    early = head(frames)
    head.stop_early = False
    assert (early.shape[1], head(frames).shape[1]) == (3, 26)
    assert head.decode(early)[0] == head.decode(head(frames))[0] == [[0, 1], [2], [1, 1]]


def test_standardising_ignores_polarity_and_brightness():
    images = torch.rand(3, 1, 32, 20)
    torch.testing.assert_close(Standardise()(0.3 - images), Standardise()(images))


def test_a_users_stages_need_declare_nothing():
    network = SceneTextNetwork(
        SceneTextSettings(charset="ab", extractor=nn.Conv2d(1, 5, 8, 8), sequence=nn.Linear(5, 7), width=48)
    )
    assert network(torch.zeros(2, 1, 32, 48)).shape == (2, 6, 3)
    assert network.extractor.training


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"extractor": "resnt"}, "Did you mean 'resnet'"),
        ({"height": 8, "extractor": "vgg"}, "model.height"),
        ({"charset": "aba"}, "repeats 'a'"),
        ({"control_points": 7}, "a multiple of 2"),
        ({"head": nn.Linear(16, 3)}, "SceneTextHead"),
        ({"head": CTCHead(16, 3)}, "4 classes"),
        ({"sequence": nn.GRU(16, 4)}, "one tensor"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        SceneTextNetwork(SceneTextSettings(**{"channels": 16, **arguments}))


def test_labels_are_spelled_as_the_charset_writes_them():
    assert Charset("ABC").spell("aBc") == "ABC"
    assert Charset("aB").missing("Ab") == "Ab"
    assert Charset("\\]^- 字").encode("字 \\") == [5, 4, 0]
    assert Charset("é").encode("E\u0301") == [0]
    assert Charset("e\u0301").encode("é") == [0, 1]
