"""The network against transformers' XLNet, and its fast routes against the plain ones."""

import pytest
import torch
import torch.nn.functional as F
import transformers

from lightning_lm.errors import UserError
from lightning_lm.models.xlnet import kernels
from lightning_lm.models.xlnet.convert import from_transformers, to_transformers
from lightning_lm.models.xlnet.network import XLNet
from lightning_lm.models.xlnet.settings import XLNetSettings

SIZES = {"vocab_size": 50, "hidden_size": 24, "num_heads": 3}


def batch_of(*rows):
    """Each row is the lengths of its one or two texts."""
    segments = [[s for s, n in enumerate(row) for _ in range(n + 1)] + [2] for row in rows]
    length = max(map(len, segments))
    segments = torch.tensor([[4] * (length - len(row)) + row for row in segments])
    ids = torch.randint(50, segments.shape, generator=torch.Generator().manual_seed(1))
    return {"ids": ids, "segments": segments, "mask": segments != 4}


def twins(layers=3, activation=("gelu", "gelu"), clamp=None, **options):
    torch.manual_seed(0)
    config = transformers.XLNetConfig(
        vocab_size=50, d_model=24, n_head=3, n_layer=layers, d_inner=40, num_labels=3, initializer_range=0.3
    )
    config.update({"ff_activation": activation[1], "clamp_len": clamp or -1})
    peer = transformers.XLNetForSequenceClassification(config).eval()
    for parameter in peer.parameters():  # biases and norms start at 0 and 1, where a mix-up would hide
        parameter.data += 0.1 * torch.randn_like(parameter)
    options |= {"activation": activation[0], "max_distance": clamp}
    ours = XLNet(XLNetSettings(**SIZES, num_layers=layers, inner_size=40, labels=[0, 1, 2], **options)).eval()
    ours.load_state_dict(from_transformers(peer.state_dict(), layers))
    return ours, peer


def peer_logits(peer, batch):
    inputs = {"token_type_ids": batch["segments"], "attention_mask": batch["mask"].to(peer.dtype)}
    return peer(batch["ids"], **inputs, use_mems=False).logits


@pytest.mark.parametrize("rows", [[(9,), (2,), (0,)], [(4, 7), (1, 1), (6,)], [(0,)]])
@pytest.mark.parametrize("options", [{}, {"layers": 1}, {"clamp": 3}, {"activation_checkpointing": True}])
def test_logits_and_gradients_match_transformers(rows, options):
    ours, peer = (model.double() for model in twins(**options))
    batch, layers = batch_of(*rows), len(ours.layers)
    logits = ours(batch), peer_logits(peer, batch)
    torch.testing.assert_close(*logits, rtol=0, atol=1e-11)
    with torch.no_grad():  # this one runs through scaled_dot_product_attention
        torch.testing.assert_close(ours(batch), logits[1], rtol=0, atol=1e-11)
    for each in logits:
        F.cross_entropy(each, torch.arange(len(rows))).backward()
    gradients = to_transformers({name: p.grad for name, p in ours.named_parameters()}, layers, 3)
    for name, parameter in peer.named_parameters():
        expected = torch.zeros_like(parameter) if "mask_emb" in name else parameter.grad
        torch.testing.assert_close(gradients[name], expected, rtol=0, atol=1e-10, msg=name)


@pytest.mark.parametrize(
    "activation", [("gelu",) * 2, ("gelu_tanh", "gelu_new"), ("relu",) * 2, ("silu",) * 2]
)
def test_onednn_matches_transformers(activation, monkeypatch):
    monkeypatch.setattr(kernels, "ONEDNN_WEIGHTS", 0)
    monkeypatch.setattr(kernels, "ONEDNN_INFERENCE", True)
    monkeypatch.setattr(kernels, "ONEDNN_TRAINING", True)
    ours, peer = twins(activation=activation)
    batch = batch_of((30, 9), (5,))
    with torch.no_grad():
        torch.testing.assert_close(ours(batch), expected := peer_logits(peer, batch), rtol=0, atol=2e-5)
        with torch.autocast("cpu", torch.bfloat16):
            assert (ours(batch) - expected).norm() < 0.05 * expected.norm()
    (ours(batch).sum() + peer_logits(peer, batch).sum()).backward()
    expected = from_transformers({name: p.grad for name, p in peer.named_parameters()}, 3)
    torch.testing.assert_close(
        {n: p.grad for n, p in ours.named_parameters()}, expected, rtol=1e-3, atol=1e-4
    )


def test_the_attention_of_other_devices_gives_the_same_gradients(monkeypatch):
    ours, batch = twins()[0].double(), batch_of((4, 7), (3,))
    on_cpu = torch.autograd.grad(ours(batch).square().sum(), list(ours.parameters()))
    monkeypatch.setattr(kernels, "_eager_on_cpu", lambda x: False)
    torch.testing.assert_close(
        torch.autograd.grad(ours(batch).square().sum(), list(ours.parameters())), on_cpu
    )


def test_checkpointing_replays_dropout_and_saves_less():
    def step(checkpointing):
        ours, saved = twins(activation_checkpointing=checkpointing, token_dropout=0.2)[0].train(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: (saved.append(t.numel()), t)[1], lambda t: t):
            loss = ours(batch_of((60,), (40,))).square().sum()
        return torch.autograd.grad(loss, list(ours.parameters())), sum(saved)

    (plain, much), (again, little) = step(False), step(True)
    torch.testing.assert_close(again, plain)
    assert little < much / 4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_stays_close_with_padding(device, dtype):
    ours = twins()[0].to(device)
    batch = {name: tensor.to(device) for name, tensor in batch_of((70,), (0,)).items()}
    with torch.autocast(device, dtype):
        logits = ours(batch)
        with torch.no_grad():
            fused = ours(batch)
    logits.sum().backward()
    for half in (logits, fused):
        torch.testing.assert_close(half.float(), ours(batch), rtol=0, atol=0.15)
    assert all(parameter.grad.isfinite().all() for parameter in ours.parameters())


def test_dropout_has_its_rate_and_mean_in_every_lane():
    torch.manual_seed(0)
    dropped = kernels.dropout(torch.ones(400_003), 0.1)[:-3].view(-1, 4)
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((4,), 0.1), rtol=0, atol=0.004)
    assert dropped.mean().item() == pytest.approx(1, abs=0.003)
    assert (torch.corrcoef(dropped.T) - torch.eye(4)).abs().max() < 0.015


def test_token_dropout_acts_in_training_only_and_spares_cls():
    ours, batch = twins(dropout=0.0, attention_dropout=0.0, token_dropout=0.999999)[0], batch_of((9,), (3, 3))
    torch.testing.assert_close(ours(batch), twins()[0](batch))
    cls_alone = ours({name: tensor[:, -1:] for name, tensor in batch.items()})
    torch.testing.assert_close(ours.train()(batch), cls_alone)


@pytest.mark.parametrize(
    "wrong", [{"num_heads": 5}, {"dropout": 1}, {"activation": "tanh"}, {"num_layers": 0}]
)
def test_impossible_settings_are_named(wrong):
    with pytest.raises(UserError, match=next(iter(wrong))):
        XLNetSettings(**{**SIZES, **wrong})
