"""The tuned recurrence against the equations, step by step in float64."""

import copy
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from lightning_lm import MLSTM, UserError
from lightning_lm.models.mlstm import gates, graphs, kernels, network, recurrence
from lightning_lm.models.mlstm.network import ByteConfig, ByteNetwork, pad_bytes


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


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 35), st.integers(1, 4), st.integers(2, 9), st.integers(1, 3), st.booleans())
def test_any_shape_matches_the_equations(steps, batch, size, depth, norm):
    torch.manual_seed(0)
    check_layer(steps, batch, size, depth, norm, 1e-10, torch.float64)


@pytest.mark.parametrize(
    ("autocast", "tolerance"), [(None, 2e-5), (torch.float16, 1e-2), (torch.bfloat16, 8e-2)]
)
def test_packed_products_and_compiled_gates(autocast, tolerance):
    torch.manual_seed(0)
    assert gates.gates_for(torch.zeros(1), 20 * 13 * 135, True).forward is kernels.forward
    check_layer(20, 13, 135, 2, True, tolerance, autocast=autocast)


def test_compiled_gates_saturate_and_pass_nan():
    z = torch.tensor([-torch.inf, -1e4, -20, -1e-3, 0, 0.3, 20, 1e4, torch.inf, torch.nan]).repeat(1, 4)
    results = []
    for forward in (kernels.forward, gates.PLAIN.forward):
        out = torch.empty(1, 40), torch.empty(1, 10), torch.empty(1, 10)
        forward(z.clone(), torch.zeros(1, 40), torch.tensor([0]), torch.ones(1, 10), *out)
        results.append(torch.cat(out, 1))
    torch.testing.assert_close(*results, atol=3e-7, rtol=0, equal_nan=True)


def test_called_like_nn_lstm():
    torch.manual_seed(0)
    layer, peer = MLSTM(3, 4, 2, batch_first=True), torch.nn.LSTM(3, 4, 2, batch_first=True)
    for x in (torch.randn(5, 7, 3), torch.randn(7, 3)):
        (output, state), (peer_output, peer_state) = layer(x), peer(x)
        assert (output.shape, state[1].shape) == (peer_output.shape, peer_state[1].shape)
        first, carried = layer(x[..., :4, :])
        torch.testing.assert_close(torch.cat([first, layer(x[..., 4:, :], carried)[0]], -2), output)

    sequences, start = (
        [torch.randn(n, 3) for n in (2, 6, 1, 6, 4)],
        (torch.randn(2, 5, 4), torch.randn(2, 5, 4)),
    )
    output, (_, c) = layer(pack_sequence(sequences, enforce_sorted=False), start)
    for row, (x, got) in enumerate(zip(sequences, unpack_sequence(output), strict=True)):
        alone, state = layer(x, (start[0][:, row], start[1][:, row]))
        torch.testing.assert_close((got, c[:, row]), (alone, state[1]))
    with pytest.raises(UserError, match="states must be"):
        layer(torch.randn(3, 7, 3), start)


def test_a_second_backward_pass_gives_the_same_gradients():
    layer = MLSTM(3, 4)
    loss = layer(torch.randn(6, 2, 3))[0].square().sum()
    first = torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, list(layer.parameters())), first)


def test_parameter_count_of_the_papers_model():
    with torch.device("meta"):
        count = sum(p.numel() for p in ByteNetwork(ByteConfig(4096, weight_norm=False)).parameters())
    assert count + 4 * 4096 == 86_294_784  # the original's two gate biases are one here


@pytest.mark.parametrize(("state", "all_layers"), [("c", False), ("h", True)])
def test_reading_texts_in_windows(monkeypatch, state, all_layers):
    monkeypatch.setattr(network, "WINDOW_VALUES", 1)
    torch.manual_seed(0)
    net = shaken(ByteNetwork(ByteConfig(6, 4, 2, vocab_size=257))).double()
    texts = [bytes(torch.randint(256, (n,)).tolist()) for n in (17, 1, 40, 16, 33)]
    pooling = ["mean", "last", "max", "min"]
    ours = net.read(
        *pad_bytes(texts).values(), state=state, pooling=pooling, all_layers=all_layers, score=True
    )
    features, nats = [], []
    for text in texts:
        ids = torch.tensor(list(text)) + 1
        hs, cs = reference(net.rnn, net.embedding(ids)[:, None])
        chosen = (hs if state == "h" else cs)[:, :, 0]
        chosen = torch.cat(list(chosen), 1) if all_layers else chosen[-1]
        features.append(torch.cat([chosen.mean(0), chosen[-1], chosen.amax(0), chosen.amin(0)]))
        nats.append(-net.decoder(hs[-1, :-1, 0]).log_softmax(1).gather(1, ids[1:, None]).sum())
    weights = list(net.parameters())
    assert_same(list(ours), [torch.stack(features), torch.stack(nats)], weights, weights, 1e-10)


def test_long_texts_train_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(network, "WINDOW_VALUES", 256 * 2 * 50)
    net = ByteNetwork(ByteConfig(8))

    def kept(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            net.read(*pad_bytes([b"a" * length] * 2).values())
        return sum(sizes)

    assert kept(1000) < 1.1 * kept(100)


def test_the_cuda_cell_is_called_as_its_schema_says(monkeypatch):
    """PyTorch's fused cell has no CPU kernel, so its documented arithmetic stands in for one."""

    def cell(input_gates, hidden_gates, c, input_bias=None, hidden_bias=None):
        i, f, g, o = (input_gates + hidden_gates).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        return o * (f * c + i * g).tanh(), f * c + i * g, torch.cat([i, f, g, o], 1)

    def cell_backward(dh, dc, c_before, c, workspace, has_bias):
        workspace, dc = workspace.clone(), dc.clone()
        gates.PLAIN.backward(workspace, c_before, c, dh, dc)
        return workspace, dc, dc.new_empty(0)

    library = torch.library.Library("aten", "IMPL")
    library.impl("_thnn_fused_lstm_cell", cell, "CPU")
    library.impl("_thnn_fused_lstm_cell_backward_impl", cell_backward, "CPU")
    monkeypatch.setattr(recurrence, "gates_for", lambda *_: gates.CUDA)
    check_layer(5, 3, 4, 2, True, 1e-10, torch.float64)
    library._destroy()


def test_graph_replay_uses_fresh_inputs_and_returns_copies(monkeypatch):
    calls = []

    def double(settings, x, nothing):
        calls.append((x, 2 * x))
        return (calls[-1][1],)

    class Recording:
        def replay(self):
            torch.mul(calls[-1][0], 2, out=calls[-1][1])

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", contextmanager(lambda *_, **__: (yield)))
    replayed = graphs.Graphs(double, warm_up=2)
    results = [replayed("same", torch.tensor([float(n)]), None)[0] for n in range(6)]
    assert (torch.cat(results).tolist(), len(calls)) == ([0, 2, 4, 6, 8, 10], 3)


@pytest.mark.gpu
@pytest.mark.parametrize(("autocast", "tolerance"), [(None, 1e-4), (torch.float16, 1e-2)])
def test_on_a_gpu_before_and_after_graph_capture(autocast, tolerance):
    for _ in range(6):
        check_layer(20, 13, 64, 1, True, tolerance, device="cuda", autocast=autocast)
    assert all(replayed.recorded for replayed in recurrence._GRAPHS.values())
