import argparse
import json
import os
import sys

import numpy as np
import pytest
import torch

import lightning_lm
from lightning_lm import UserError
from lightning_lm.models.mlstm import cleaning
from lightning_lm.store.loader import open_model

TEXTS = ["It was a great day", "dull"]
H, E = 6, 3


def test_every_original_checkpoint_gives_the_originals_numbers(cli, shared, tmp_path):
    folder = shared / "parity/mlstm"
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        converted = cli("convert", f"input={folder / name}", f"output={tmp_path / name}")
        model, results = lightning_lm.load(tmp_path / name), expected["results"]
        texts = [result["text"] for result in results]
        if expected["kind"] == "lm":
            assert f"Gate order {expected['gate_order']}" in converted.err
            np.testing.assert_allclose(model.embed(texts), [result["cell"] for result in results], atol=1e-3)
            (tmp_path / "texts.txt").write_text("\n".join(texts))
            scores = cli(
                "evaluate", f"checkpoint={folder / name}", f"data.test={tmp_path / 'texts.txt'}"
            ).json
            counts = [len(result["fed"]) - 1 for result in results]
            wanted = np.average([result["bits_per_byte"] for result in results], weights=counts)
            means = {"bits_per_byte": wanted, "loss": wanted * np.log(2)}
            assert scores == pytest.approx({**means, "bytes": sum(counts)}, abs=1e-4)
            continue
        assert "no decoder" in converted.err
        for got, result in zip(model.predict(texts), results, strict=True):
            names = expected.get("classes", ["positive"])
            assert [got.probabilities[n] for n in names] == pytest.approx(result["probabilities"], abs=1e-4)
            if "decisions" in result:
                assert got.prediction == [n for n, on in zip(names, result["decisions"], strict=True) if on]


@pytest.fixture
def parts():
    torch.manual_seed(0)
    shapes = {"w_ih": (4 * H, E), "w_hh": (4 * H, H), "w_mih": (H, E), "w_mhh": (H, H), "b_ih": (4 * H,)}
    shapes |= {"b_hh": (4 * H,), "embedding": (256, E), "weight": (256, H), "bias": (256,)}
    return {name: torch.randn(shape).half().float() for name, shape in shapes.items()}


def states(p, fed, order="ifgo"):
    """h and c after each byte, by the equations."""
    p, found = {name: value.double() for name, value in p.items()}, []
    h = c = torch.zeros(H, dtype=torch.float64)
    for x in p["embedding"][list(fed)]:
        z = p["w_ih"] @ x + p["b_ih"] + p["w_hh"] @ ((p["w_mih"] @ x) * (p["w_mhh"] @ h)) + p["b_hh"]
        gate = dict(zip(order, z.chunk(4), strict=True))
        c = gate["f"].sigmoid() * c + gate["i"].sigmoid() * gate["g"].tanh()
        h = gate["o"].sigmoid() * c.tanh()
        found.append(torch.stack([h, c]))
    return torch.stack(found, 1)


def cells(p, order="ifgo"):
    return torch.stack([states(p, f"\n {text} ".encode(), order)[1, -1] for text in TEXTS])


def core(p):
    rnn = {f"rnns.0.{name}": value for name, value in p.items() if name.startswith(("w_", "b_"))}
    return {"encoder": {"weight": p["embedding"]}, "rnn": rnn}


def saved(content, folder):
    torch.save(content, folder / "model.pt", _use_new_zipfile_serialization=False)
    return folder / "model.pt"


def features(path, folder, **options):
    lightning_lm.MLSTMLanguageModel.from_stored(open_model(path, **options)).save_pretrained(folder / "out")
    return lightning_lm.load(folder / "out").embed(TEXTS)


def test_half_weight_normed_old_order(parts, tmp_path):
    stored = {name: value.half() for name, value in parts.items()}
    for name in ("w_ih", "w_hh", "w_mih", "w_mhh"):
        stored[f"{name}_v"], stored[f"{name}_g"] = (
            stored.pop(name),
            torch.rand(len(parts[name]), 1).half() + 1,
        )
        parts[name] = stored[f"{name}_g"].float() * torch.nn.functional.normalize(parts[name], dim=1)
    path = saved({"encoder": core(stored), "decoder": {k: stored[k] for k in ("weight", "bias")}}, tmp_path)
    np.testing.assert_allclose(features(path, tmp_path, gate_order="ifog"), cells(parts, "ifog"), atol=1e-4)


def test_first_release(parts, tmp_path):
    names = {"wx.weight": "w_ih", "wh.weight": "w_hh", "wmx.weight": "w_mih", "wmh.weight": "w_mhh"}
    flat = {f"rnn.layers.0.{old}": parts[new] for old, new in names.items()}
    flat |= {"rnn.layers.0.wh.bias": parts["b_ih"] + parts["b_hh"], "embedder.weight": parts["embedding"]}
    path = saved({"state_dict": flat | {f"rnn.h2o.{k}": parts[k] for k in ("weight", "bias")}}, tmp_path)
    np.testing.assert_allclose(features(path, tmp_path, gate_order="old"), cells(parts, "ifog"), atol=1e-4)


def test_openai_folder(parts, tmp_path):
    gains = {name: torch.rand(len(parts[name])) + 1 for name in ("w_ih", "w_hh", "w_mih", "w_mhh")}
    arrays = [
        parts["embedding"],
        parts["w_ih"].T,
        *parts["w_hh"].T.chunk(4, 1),
        parts["w_mih"].T,
        parts["w_mhh"].T,
    ]
    arrays += [parts["b_ih"] + parts["b_hh"], *gains.values(), parts["weight"].T, parts["bias"]]
    (tmp_path / "model").mkdir()
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"model/{number}.npy", array.numpy())
    parts |= {
        name: gain[:, None] * torch.nn.functional.normalize(parts[name], dim=1)
        for name, gain in gains.items()
    }
    np.testing.assert_allclose(lightning_lm.load(tmp_path).embed(TEXTS), cells(parts, "ifog"), atol=1e-4)
    os.truncate(tmp_path / "model/7.npy", 140)
    with pytest.raises(UserError, match=r"7\.npy is missing or cut short"):
        lightning_lm.load(tmp_path / "model")


def test_linear_head_with_chosen_neurons(parts, tmp_path):
    head = {"weight": torch.randn(1, H), "bias": torch.ones(1), "neurons": torch.tensor([4, 1])}
    model = lightning_lm.load(saved({"lm_encoder": {"encoder": core(parts)}, "classifier": head}, tmp_path))
    for text, got in zip(TEXTS, model.predict(TEXTS), strict=True):
        c = states(parts, f"\n {text}".encode())[1, -1, [4, 1]]  # master stops before the trailing space
        assert got.probabilities["positive"] == pytest.approx(
            (c @ head["weight"][0, [4, 1]].double() + 1).sigmoid().item(), abs=1e-5
        )


@pytest.mark.parametrize("softmax", [False, True])
def test_deep_head_with_pooling_and_several_heads(parts, tmp_path, softmax):
    first, last = torch.nn.Linear(3 * H, 5), torch.nn.Linear(5, 2 * 3)
    state = {
        f"model.{n}.{k}": v for n, layer in ((1, first), (4, last)) for k, v in layer.state_dict().items()
    }
    head = {"sd": state | {"nonlinearity.weight": torch.tensor([0.3])}, "thresholds": torch.zeros(2)}
    head["dual_threshold"] = not softmax
    options = {
        "concat_mean": True,
        "concat_max": True,
        "get_hidden": True,
        "heads_per_class": 3,
        "x": np.float32(1),
    }
    args = argparse.Namespace(
        **options, use_softmax=softmax, classes=["up", "down"], process_fn="process_tweet"
    )
    path = saved({"args": args, "sd": {"lm_encoder": {"encoder": core(parts)}, "classifier": head}}, tmp_path)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))  # as NumPy 1 wrote it
    h = states(parts, b"so good!")[0].float()
    out = last(torch.nn.functional.leaky_relu(first(torch.cat([h[-1], h.amax(0), h.mean(0)])), 0.3)).view(
        2, 3
    )
    (got,) = lightning_lm.load(path).predict("so  #good")
    wanted = (out.softmax(0) if softmax else out.sigmoid()).mean(1).tolist()
    assert got.probabilities == pytest.approx(dict(zip(["up", "down"], wanted, strict=True)), abs=1e-5)
    assert softmax or got.prediction == ["neutral"]


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_files_get_one_message(cli, parts, tmp_path):
    whole = saved({"encoder": core(parts)}, tmp_path).read_bytes()

    def message(content):
        (tmp_path / "model.pt").write_bytes(content) if isinstance(content, bytes) else saved(
            content, tmp_path
        )
        return cli("convert", f"input={tmp_path / 'model.pt'}", f"output={tmp_path / 'out'}", expect=2).err

    assert "cut short" in message(whole[:-200])
    assert "incomplete" in message(whole)
    assert "web page" in message(b"<html>Quota exceeded</html>")
    assert "not a model folder" in message({"fc.weight": torch.zeros(2)})
    assert "could run code" in message({"encoder": Payload(tmp_path / "ran")})
    assert sorted(os.listdir(tmp_path)) == ["model.pt"]


@pytest.mark.parametrize(
    ("name", "text", "fed"),
    [
        ("nvidia", " A<br />café — £5 &amp;\n1 < 2 😀", b"\n A cafe -- PS5 & 1 < 2 "),
        ("openai", " A<br />é &amp;\nb ", "\n A<br />é & b ".encode()),
        ("tweet", "@é https://x.y #fun &amp; 👍 中", b"@e xxxx fun!! & :thumbs_up:"),
        ("none", " é\n", "\n é\n".encode()),
    ],
)
def test_cleaning(monkeypatch, name, text, fed):
    monkeypatch.setitem(sys.modules, "unidecode", None)
    cleaning._transliterator.cache_clear()
    assert cleaning.cleaning_named(name)(text) == fed
