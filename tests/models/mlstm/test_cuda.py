"""The recurrence on a GPU against the equations in float64, and the life of its graphs."""

import copy
import gc
import importlib.util
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mlstm_equations import check_layer, check_reading, reference
from torch.overrides import TorchFunctionMode

from lightning_lm import MLSTM
from lightning_lm.models.mlstm import cuda_gates, cuda_recurrence, graphs, network
from lightning_lm.models.mlstm.network import ByteNetwork, pad_bytes
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.models.mlstm.words import WordBag
from lightning_lm.torch_internals import clear_cublas_workspaces

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", 0)
few = settings(max_examples=6, derandomize=True, deadline=None, database=None)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(graphs.Graphs, "failed", False)
    torch.manual_seed(0)


def recorded(layer):
    return [graph for each in layer.graphs.replayed.values() for graph, _ in each.graphs.values()]


def check_answer(layer, x):
    wanted = reference(copy.deepcopy(layer).cpu().double(), x.double())[0][-1]
    with torch.no_grad():
        got = layer(x.to(layer.layers[0].bias.device))[0]
    torch.testing.assert_close(got.cpu().double(), wanted, rtol=0, atol=1e-5)


@few
@given(st.integers(1, 50), st.integers(1, 9), st.integers(2, 9), st.integers(1, 2), st.booleans())
def test_any_shape_matches_the_equations(steps, batch, size, depth, norm):
    torch.manual_seed(0)
    check_layer(steps, batch, size, depth, norm, 1e-10, torch.float64, "cuda")


@pytest.mark.parametrize("graphed", ["1", "0"])
@pytest.mark.parametrize(("half", "tolerance"), [(None, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 8e-2)])
def test_each_precision_matches_the_equations(monkeypatch, graphed, half, tolerance):
    if half == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    monkeypatch.setenv("LIGHTNING_LM_CUDA_GRAPHS", graphed)
    check_layer(35, 13, 24, 2, True, tolerance, device="cuda", autocast=half)
    assert not graphs.Graphs.failed


@pytest.mark.parametrize(("graphed", "window"), [("1", 1), ("1", 1 << 22), ("0", 1 << 22)])
@pytest.mark.parametrize(("state", "all_layers"), [("c", False), ("h", True)])
def test_texts_of_unlike_lengths_match_the_equations(monkeypatch, graphed, window, state, all_layers):
    monkeypatch.setenv("LIGHTNING_LM_CUDA_GRAPHS", graphed)
    monkeypatch.setattr(network, "WINDOW_VALUES", window)
    check_reading((17, 1, 40, 16, 33, 67), state, all_layers, 1e-4, torch.float32, "cuda")


@few
@given(st.lists(st.text("ab É.", max_size=30), min_size=1, max_size=4))
def test_the_table_of_words_gives_what_it_gives_on_the_cpu(texts):
    bag = WordBag(11, 2)
    torch.nn.init.normal_(bag.table)
    values, lengths = pad_bytes([text.encode() for text in texts]).values()
    wanted = bag(values, lengths)
    torch.testing.assert_close(bag.to(GPU)(values.to(GPU), lengths.to(GPU)).cpu(), wanted)


def test_a_second_backward_pass_gives_the_same_gradients():
    layer = MLSTM(3, 4).to(GPU)
    loss = layer(torch.randn(20, 3, 3).to(GPU))[0].square().sum()
    first = torch.autograd.grad(loss, list(layer.parameters()), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, list(layer.parameters())), first)


def test_fine_tuning_and_prediction_replay_a_few_graphs_that_follow_the_weights(monkeypatch):
    net = ByteNetwork(MLSTMSettings(hidden_size=8, embedding_size=4))
    on_gpu, eager, known = copy.deepcopy(net).to(GPU), [], []
    usual = graphs.Eager.run
    monkeypatch.setattr(graphs.Eager, "run", lambda *arguments: eager.append(usual(*arguments)))
    for step in range(8):
        lengths = [70, 40, 25, 20, 5] if step < 2 else torch.randint(16, 70, (5,)).tolist()
        batch = pad_bytes([bytes(torch.randint(256, (n,)).tolist()) for n in lengths]).values()
        features = []
        for each, device in ((net, "cpu"), (on_gpu, GPU)):
            inputs = [tensor.to(device) for tensor in batch]
            with torch.inference_mode():
                features.append(each.read(*inputs).features.cpu())
            each.zero_grad()
            each.read(*inputs).features.square().sum().backward()
            torch.optim.SGD(each.parameters(), 0.05).step()
        torch.testing.assert_close(*features, rtol=0, atol=1e-4)
        known.append(recorded(on_gpu.rnn))
    assert not eager
    assert known[1] == known[-1] and len(known[-1]) == 4 * 3  # 1, 2, 4 and 8 rows; three kinds of loop


def test_an_overflow_does_not_stay_in_a_graph():
    layer = MLSTM(3, 4).to(GPU)
    layer(torch.full((32, 4, 3), torch.nan).to(GPU))[0].sum().backward()
    assert layer.layers[0].bias.grad.isnan().all()
    layer.zero_grad()
    layer(torch.randn(17, 3, 3).to(GPU))[0].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_every_model_of_a_sweep_has_graphs_and_takes_them_with_it():
    for size in range(2, 9):
        layer = MLSTM(3, size).to(GPU)
        check_answer(layer, torch.randn(16, size, 3))
        graph = weakref.ref(recorded(layer)[0])
        if size == 2:
            assert not recorded(pickle.loads(pickle.dumps(layer.cpu())))
        else:
            del layer
        gc.collect(0)
        assert graph() is None


def test_graphs_are_off_until_they_are_asked_for(monkeypatch):
    monkeypatch.delenv("LIGHTNING_LM_CUDA_GRAPHS")
    check_answer(layer := MLSTM(3, 4).to(GPU), torch.randn(16, 2, 3))
    assert not recorded(layer)


def test_each_capture_makes_its_own_cublas_workspace(monkeypatch):
    events, capture, clear = [], torch.cuda.graph, graphs.clear_cublas_workspaces
    steps = cuda_recurrence._forward_steps
    monkeypatch.setattr(torch.cuda, "graph", lambda *a, **k: events.append("capture") or capture(*a, **k))
    monkeypatch.setattr(graphs, "clear_cublas_workspaces", lambda: events.append("clear") or clear())
    monkeypatch.setattr(
        cuda_recurrence, "_forward_steps", lambda *a, **k: events.append("run") or steps(*a, **k)
    )
    check_answer(MLSTM(3, 4).to(GPU), torch.randn(16, 2, 3))
    assert events == ["run", "clear", "capture", "run", "clear"]


@pytest.mark.parametrize("half", [False, True])
def test_a_replay_writes_to_no_memory_that_was_freed(half):
    if "fakecuda" in sys.modules:
        pytest.skip("needs cuBLAS")
    layer, x = (
        MLSTM(64, 2048).to(GPU),
        torch.randn(32, 8, 64, device=GPU),
    )  # so few rows make it split the sums

    def gradients():
        with torch.autocast("cuda", enabled=half):
            return torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))

    before = gradients()
    clear_cublas_workspaces()  # as Lightning does at each setup and teardown
    with torch.cuda.stream(graphs._side_stream(GPU, torch.cuda.current_stream(GPU))):
        others = [torch.ones(1 << 20, dtype=torch.uint8, device=GPU).repeat(n) for n in (32, 8, 4, 1) * 6]
    torch.cuda.synchronize()
    torch.testing.assert_close(gradients(), before, rtol=0, atol=0)
    assert recorded(layer) and all(other.eq(1).all() for other in others)


def test_the_second_gpu_is_current_while_it_is_captured(monkeypatch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    captured, usual = [], torch.cuda.graph

    @contextmanager
    def current(index):  # the simulated one does not switch
        before = torch.cuda.current_device()
        torch.cuda.set_device(index)
        yield
        torch.cuda.set_device(before)

    def noted(*arguments, **options):
        captured.append(torch.cuda.current_device())
        return usual(*arguments, **options)

    if "fakecuda" in sys.modules:
        monkeypatch.setattr(torch.cuda, "device", current)
    monkeypatch.setattr(torch.cuda, "graph", noted)
    torch.cuda.set_device(0)
    layer = MLSTM(3, 4).to("cuda:1")
    for _ in range(3):
        check_answer(layer, torch.randn(32, 2, 3))
    assert set(captured) == {1} and torch.cuda.current_device() == 0


class OneCallAtATime(TorchFunctionMode):
    """The simulated device labels a tensor "cpu" while an operator runs, which no other thread may see."""

    lock = threading.RLock()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        with self.lock if "fakecuda" in sys.modules else nullcontext():
            return func(*args, **(kwargs or {}))


def test_threads_that_share_a_model_get_their_own_answers():
    layer, texts = MLSTM(3, 4), torch.randn(8, 48, 2, 3)
    wanted = [reference(copy.deepcopy(layer).double(), x.double())[0][-1].float() for x in texts]
    layer.to(GPU)

    def answer(x):
        with OneCallAtATime(), torch.no_grad():
            return layer(x.to(GPU))[0].cpu()

    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(answer, texts))
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5)


def test_a_failed_capture_costs_one_line_and_breaks_nothing(monkeypatch, caplog):
    usual, stream = cuda_recurrence._forward_steps, torch.cuda.current_stream()

    def with_a_wait(stretch, **tensors):
        tensors["h"].sum().item()  # which no capture allows
        usual(stretch, **tensors)

    monkeypatch.setattr(cuda_recurrence, "_forward_steps", with_a_wait)
    monkeypatch.setattr(graphs.log, "handlers", [caplog.handler])
    monkeypatch.setattr(graphs.log, "propagate", False)
    torch.manual_seed(1)
    expected = torch.rand(4, device=GPU)
    layer, x = MLSTM(3, 4).to(GPU), torch.randn(40, 2, 3)
    torch.manual_seed(1)
    for _ in range(2):
        check_answer(layer, x)
    assert caplog.text.count("runs without CUDA graphs") == 1
    assert torch.cuda.current_stream() == stream and torch.equal(torch.rand(4, device=GPU), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_card_with_triton_uses_it(dtype):
    if "fakecuda" in sys.modules or importlib.util.find_spec("triton") is None:
        pytest.skip("needs a real GPU and Triton")
    assert cuda_gates.kernels_for(GPU, dtype, 1024).name == "Triton"
