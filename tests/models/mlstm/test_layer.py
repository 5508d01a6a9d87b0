"""The tuned recurrence against the equations, step by step in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mlstm_equations import check_layer, check_reading
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from lightning_lm import MLSTM, UserError
from lightning_lm.models.mlstm import gates, kernels, network
from lightning_lm.models.mlstm.network import ByteNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import MLSTMSettings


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
        count = sum(
            p.numel() for p in ByteNetwork(MLSTMSettings(hidden_size=4096, weight_norm=False)).parameters()
        )
    assert count + 4 * 4096 == 86_294_784  # the original's two gate biases are one here


@pytest.mark.parametrize(("state", "all_layers"), [("c", False), ("h", True)])
def test_reading_texts_in_windows(monkeypatch, state, all_layers):
    monkeypatch.setattr(network, "WINDOW_VALUES", 1)
    torch.manual_seed(0)
    check_reading((17, 1, 40, 16, 33), state, all_layers, 1e-10)


def test_long_texts_train_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(network, "WINDOW_VALUES", 256 * 2 * 50)
    net = ByteNetwork(MLSTMSettings(hidden_size=8))

    def kept(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            net.read(*pad_bytes([b"a" * length] * 2).values())
        return sum(sizes)

    assert kept(1000) < 1.1 * kept(100)
