"""The mLSTM step by step in float64, and comparisons with it."""

import copy

import torch

from lightning_lm import MLSTM
from lightning_lm.models.mlstm.network import ByteNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import MLSTMSettings


def reference(layer, x, state=None, reset=None):
    """Every layer's h and c at every step, each [layers, T, B, H]."""
    hs, cs = [], []
    for depth, weights in enumerate(layer.layers):
        w = {name: getattr(weights, name) for name in ("w_ih", "w_hh", "w_mih", "w_mhh")}
        for name, gain in weights.gain.items():
            w[name] = gain[:, None] * w[name] / w[name].square().sum(1, keepdim=True).sqrt()
        h = c = x.new_zeros(x.shape[1], layer.hidden_size)
        if state is not None:
            h, c = state[0][depth], state[1][depth]
        steps = []
        for t in range(len(x)):
            if reset is not None:
                h, c = h * ~reset[t, :, None], c * ~reset[t, :, None]
            m = (x[t] @ w["w_mih"].T) * (h @ w["w_mhh"].T)
            i, f, g, o = (x[t] @ w["w_ih"].T + m @ w["w_hh"].T + weights.bias).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            steps.append((h, c))
        x, cells = (torch.stack(part) for part in zip(*steps, strict=True))
        hs.append(x)
        cs.append(cells)
    return torch.stack(hs), torch.stack(cs)


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.mul_(1 + torch.rand_like(parameter))
    return module


def assert_same(ours, exact, our_inputs, exact_inputs, tolerance):
    """Outputs, and the gradients of one random function of them."""
    probes = [torch.randn_like(value) for value in exact]
    gradients = [
        torch.autograd.grad(sum((v * p.to(v)).sum() for v, p in zip(values, probes, strict=True)), inputs)
        for values, inputs in ((ours, our_inputs), (exact, exact_inputs))
    ]
    for got, wanted in zip([*ours, *gradients[0]], [*exact, *gradients[1]], strict=True):
        assert (got.cpu().double() - wanted).abs().max() <= tolerance * (wanted.abs().max() + 1e-3)


def check_layer(steps, batch, size, depth, norm, tolerance, dtype=torch.float32, device="cpu", autocast=None):
    exact_layer = shaken(MLSTM(5, size, depth, weight_norm=norm)).double()
    layer = copy.deepcopy(exact_layer).to(device, dtype)
    shapes = (steps, batch, 5), (depth, batch, size), (depth, batch, size)
    exact_in = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    our_in = [value.detach().to(device, dtype).requires_grad_() for value in exact_in]
    reset = torch.rand(steps, batch) < 0.15
    with torch.autocast(device, autocast, enabled=autocast is not None):
        output, state = layer(our_in[0], tuple(our_in[1:]), reset.to(device))
    hs, cs = reference(exact_layer, exact_in[0], exact_in[1:], reset)
    inputs = [*our_in, *layer.parameters()], [*exact_in, *exact_layer.parameters()]
    assert_same([output, *state], [hs[-1], hs[:, -1], cs[:, -1]], *inputs, tolerance)


def check_reading(lengths, state, all_layers, tolerance, dtype=torch.float64, device="cpu"):
    """Features and costs of random texts, through two layers."""
    exact = shaken(
        ByteNetwork(MLSTMSettings(hidden_size=6, embedding_size=4, num_layers=2, vocab_size=257))
    ).double()
    net = copy.deepcopy(exact).to(device, dtype)
    texts = [bytes(torch.randint(256, (n,)).tolist()) for n in lengths]
    inputs = [tensor.to(device) for tensor in pad_bytes(texts).values()]
    ours = net.read(
        *inputs, state=state, pooling=["mean", "last", "max", "min"], all_layers=all_layers, score=True
    )
    features, nats = [], []
    for text in texts:
        ids = torch.tensor(list(text)) + 1
        hs, cs = reference(exact.rnn, exact.embedding(ids)[:, None])
        chosen = (hs if state == "h" else cs)[:, :, 0]
        chosen = torch.cat(list(chosen), 1) if all_layers else chosen[-1]
        features.append(torch.cat([chosen.mean(0), chosen[-1], chosen.amax(0), chosen.amin(0)]))
        nats.append(-exact.decoder(hs[-1, :-1, 0]).log_softmax(1).gather(1, ids[1:, None]).sum())
    weights = list(net.parameters()), list(exact.parameters())
    assert_same(list(ours), [torch.stack(features), torch.stack(nats)], *weights, tolerance)
