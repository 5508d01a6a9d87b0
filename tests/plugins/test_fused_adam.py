import copy
import logging
import subprocess
import sys
import textwrap

import pytest
import torch

from lightning_lm.errors import UserError
from lightning_lm.plugins import FusedAdam
from lightning_lm.plugins.optim import fused_adam
from lightning_lm.plugins.optim.apex import BUILD_COMMAND, apex_status

SETTINGS = {"lr": 0.03, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.1}

# Stands in for Apex on the CPU, with its signatures and its habits: one integer step count per group,
# no step in the per-parameter state, and no updates for groups added later.
APEX_DOUBLE = """
    import torch
    from apex.multi_tensor_apply import multi_tensor_applier

    class FusedAdam(torch.optim.Optimizer):
        updates = 0

        def __init__(self, params, lr=1e-3, bias_correction=True, betas=(0.9, 0.999), eps=1e-8,
                     adam_w_mode=True, weight_decay=0.0, amsgrad=False, set_grad_none=True,
                     capturable=False, master_weights=False):
            assert multi_tensor_applier.available and not (amsgrad or capturable)
            self.adam_w_mode = adam_w_mode
            options = dict(lr=lr, bias_correction=bias_correction, betas=betas, eps=eps)
            super().__init__(params, dict(options, weight_decay=weight_decay))
            self.sizes = [len(group["params"]) for group in self.param_groups]

        def zero_grad(self):
            super().zero_grad()

        def step(self, closure=None, grads=None, output_params=None, scale=None, grad_norms=None,
                 grad_scaler=None):
            assert grads is output_params is scale is grad_norms is None
            for group, size in zip(self.param_groups, self.sizes):
                t = group["step"] = group.get("step", 0) + 1
                assert type(t) is int and type(group["lr"]) is float
                b1, b2 = group["betas"]
                c1, c2 = (1 - b1**t, 1 - b2**t) if group["bias_correction"] else (1, 1)
                for p in group["params"][:size]:
                    if p.grad is None:
                        continue
                    if not self.state[p]:
                        self.state[p].update(exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
                    m, v = self.state[p]["exp_avg"], self.state[p]["exp_avg_sq"]
                    assert p.is_contiguous() and m.dtype == torch.float32
                    decay = group["weight_decay"] * p.data
                    g = p.grad if self.adam_w_mode else p.grad + decay
                    m.copy_(b1 * m + (1 - b1) * g)
                    v.copy_(b2 * v + (1 - b2) * g**2)
                    direction = m / c1 / ((v / c2).sqrt() + group["eps"])
                    p.data -= group["lr"] * (direction + decay * self.adam_w_mode)
                    FusedAdam.updates += 1
"""


@pytest.fixture
def install_apex(tmp_path, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "apex"]:
            del sys.modules[name]

    def install(available=True, optimizers=APEX_DOUBLE, unrelated=False):
        applier = f"class multi_tensor_applier: available = {available}"
        files = {"__init__.py": "", "optimizers.py": optimizers, "multi_tensor_apply/__init__.py": applier}
        for name, text in ({"__init__.py": "raise SystemExit"} if unrelated else files).items():
            (tmp_path / "apex" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "apex" / name).write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(tmp_path)

    forget()
    yield install
    forget()


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def apex_device(request):
    if request.param == "double":
        request.getfixturevalue("install_apex")()
        return "cpu"
    if not (status := apex_status()).usable:
        pytest.skip(str(status))
    return "cuda"


def make_params(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    params = [torch.randn(5, 7), torch.randn(33), torch.randn(6, 4).T, torch.randn(())]
    return [param.to(device, dtype) for param in params]


def take_steps(optimizer, steps):
    """The second parameter misses every third gradient, so that step counts drift apart."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for index, param in enumerate(params):
            grad = torch.randn(param.shape, generator=generator).to(param)
            param.grad = None if index == 1 and step % 3 == 0 else grad
        optimizer.param_groups[0]["lr"] = 0.03 / (1 + step)
        optimizer.step()
    return [param.cpu().float() for param in params]


def reference(steps):
    return take_steps(torch.optim.AdamW(make_params(dtype=torch.float64), **SETTINGS), steps)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_backend_matches_float64_adamw(device):
    optimizer = FusedAdam(make_params(device), **SETTINGS, backend="torch")
    torch.testing.assert_close(take_steps(optimizer, range(12)), reference(range(12)))


def test_apex_backend_matches_float64_adamw_with_a_group_added_later(apex_device):
    params = make_params(apex_device)
    optimizer = FusedAdam(params[:1], **SETTINGS, backend="apex")
    optimizer.add_param_group({"params": params[1:]})
    params = make_params(dtype=torch.float64)
    peer = torch.optim.AdamW([{"params": params[:1]}, {"params": params[1:]}], **SETTINGS)
    torch.testing.assert_close(take_steps(optimizer, range(12)), take_steps(peer, range(12)))
    if apex_device == "cpu":  # the trial step, then all but the transposed parameter
        assert sys.modules["apex.optimizers"].FusedAdam.updates == 1 + 12 + 8 + 12


@pytest.mark.parametrize(
    "first, second", [("apex", "torch"), ("torch", "apex"), ("adamw", "apex"), ("apex", "adamw")]
)
def test_a_checkpoint_resumes_with_another_backend(apex_device, first, second):
    def make(name):
        if name == "adamw":
            return torch.optim.AdamW(params, **SETTINGS)
        return FusedAdam(params, **SETTINGS, backend=name)

    params = make_params(apex_device)
    before, after = make(first), make(second)
    take_steps(before, range(5))
    torch.save(before.state_dict(), "state.pt")
    after.load_state_dict(torch.load("state.pt", map_location="cpu"))
    torch.testing.assert_close(take_steps(after, range(5, 12)), reference(range(12)))


def test_it_loads_the_state_of_apex_itself(apex_device):
    from apex.optimizers import FusedAdam as ApexAdam

    params = make_params(apex_device)[:1]
    theirs, ours = ApexAdam(params, **SETTINGS), FusedAdam(params, backend="torch")
    take_steps(theirs, range(5))
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(take_steps(ours, range(5, 12)), reference(range(12))[:1])


def test_apex_itself_loads_our_state(apex_device):
    from apex.optimizers import FusedAdam as ApexAdam

    params = make_params(apex_device)[:1]
    ours, theirs = FusedAdam(params, **SETTINGS, backend="torch"), ApexAdam(params)
    take_steps(ours, range(5))
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(take_steps(theirs, range(5, 12)), reference(range(12))[:1])


class Equations:
    """Algorithm 2 of Loshchilov and Hutter (2019) in float64, with Apex's two switches."""

    def __init__(self, adam_w_mode, bias_correction):
        self.param_groups = [{"params": make_params(dtype=torch.float64)}]
        self.decoupled, self.corrected, self.state = adam_w_mode, bias_correction, {}

    def step(self):
        (group,), (b1, b2) = self.param_groups, SETTINGS["betas"]
        for p in group["params"]:
            if p.grad is None:
                continue
            t, m, v = self.state.get(p, (0, 0, 0))
            decay = SETTINGS["weight_decay"] * p
            g = p.grad if self.decoupled else p.grad + decay
            self.state[p] = t, m, v = t + 1, b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
            if self.corrected:
                m, v = m / (1 - b1**t), v / (1 - b2**t)
            p -= group["lr"] * (m / (v.sqrt() + SETTINGS["eps"]) + (decay if self.decoupled else 0))


@pytest.mark.parametrize("backend", ["torch", "apex"])
@pytest.mark.parametrize("adam_w_mode", [True, False])
@pytest.mark.parametrize("bias_correction", [True, False])
def test_apex_switches_follow_the_equations(apex_device, backend, adam_w_mode, bias_correction):
    switches = {"adam_w_mode": adam_w_mode, "bias_correction": bias_correction}
    optimizer = FusedAdam(make_params(apex_device), **SETTINGS, **switches, backend=backend)
    take_steps(optimizer, range(5))
    optimizer = copy.deepcopy(optimizer)
    expected = take_steps(Equations(**switches), range(12))
    torch.testing.assert_close(take_steps(optimizer, range(5, 12)), expected)
    assert [state["step"] for state in optimizer.state_dict()["state"].values()] == [12, 12, 12, 8]


def test_positional_arguments_may_follow_apex_or_torch():
    as_apex = FusedAdam(make_params(), 0.03, False, (0.8, 0.95), 1e-6, False, 0.1, False, False)
    torch.testing.assert_close(take_steps(as_apex, range(4)), take_steps(Equations(False, False), range(4)))
    assert not as_apex.set_grad_none
    as_torch = FusedAdam(make_params(), 0.03, (0.8, 0.95), 1e-6, 0.1, "torch")
    torch.testing.assert_close(take_steps(as_torch, range(4)), reference(range(4)))


def test_set_grad_none_is_the_default_of_zero_grad():
    def grad_after(set_grad_none, **arguments):
        param = torch.ones(1)
        param.grad = torch.ones(1)
        FusedAdam([param], set_grad_none=set_grad_none).zero_grad(**arguments)
        return param.grad

    assert grad_after(True) is None and grad_after(False, set_to_none=True) is None
    assert grad_after(False) == 0 and grad_after(True, set_to_none=False) == 0


def test_fp16_parameters_keep_fp32_moments_across_a_checkpoint():
    param, state = torch.zeros(3, dtype=torch.float16), None
    param.grad = torch.tensor([0, 1e-4, -1], dtype=torch.float16)
    for _ in range(8):
        optimizer = FusedAdam([param], lr=0.125)
        if state:
            optimizer.load_state_dict(state)
        optimizer.step()
        state = optimizer.state_dict()
    assert param.tolist() == pytest.approx([0, -1, 1], abs=1e-3)  # under a steady gradient, each step is lr


def test_amsgrad_is_refused_with_the_error_of_apex():
    with pytest.raises(RuntimeError, match="amsgrad") as error:
        FusedAdam(make_params(), amsgrad=True)
    assert isinstance(error.value, UserError)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_master_weights_follow_fp32_across_a_checkpoint_and_an_edit(dtype):
    half = make_params(dtype=dtype)
    full, state = [param.float() for param in half], None
    peer = torch.optim.AdamW(full, **SETTINGS | {"lr": 1e-4})
    for step in range(6):
        optimizer = FusedAdam(half, **SETTINGS | {"lr": 1e-4}, master_weights=True)
        if state:
            optimizer.load_state_dict(state)
        for ours, theirs in zip(half, full, strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.float()
        if step == 3:
            half[0][0] = full[0][0] = 4.0
        optimizer.step()
        peer.step()
        state = optimizer.state_dict()
    masters = [each["master_param"] for each in state["state"].values()]
    torch.testing.assert_close(masters, full, rtol=1e-6, atol=1e-7)
    torch.testing.assert_close(half, [master.to(dtype) for master in masters], rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("capturable", [False, True])
def test_a_tensor_learning_rate_is_read_at_every_step(device, capturable):
    lr, params = torch.tensor(1.0, device=device), [torch.zeros(3, device=device)]
    params += [torch.zeros(2, 3, device=device).T, torch.zeros(3, device=device, dtype=torch.bfloat16)]
    optimizer = FusedAdam(params, lr, capturable=capturable)
    for value in (1.0, 0.5, 0.25):
        lr.fill_(value)
        for param in params:
            param.grad = torch.ones_like(param)
        optimizer.step()
    assert torch.cat([param.flatten() for param in params]).tolist() == pytest.approx([-1.75] * 12, rel=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "dtype, masters", [(torch.float32, False), (torch.bfloat16, False), (torch.float16, True)]
)
def test_a_captured_step_replays_under_a_schedule(dtype, masters):
    def train(capturable):
        params = make_params("cuda", dtype)
        for param in params:
            param.grad = param.cos()
        optimizer = FusedAdam(params, **SETTINGS, capturable=capturable, master_weights=masters)
        schedule, step = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), optimizer.step
        step()
        if capturable:
            tensors = [*params, *(value for state in optimizer.state.values() for value in state.values())]
            before = [tensor.clone() for tensor in tensors]
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                optimizer.step()
            torch._foreach_copy_(tensors, before)  # a simulated device runs what it records
            step = graph.replay
        for _ in range(3):
            schedule.step()
            step()
        return [param.cpu() for param in params]

    torch.testing.assert_close(train(capturable=True), train(capturable=False))


def test_a_device_without_a_fused_kernel_gets_plain_adam(monkeypatch, caplog):
    monkeypatch.setattr(fused_adam, "FUSED_DEVICES", ())
    monkeypatch.delattr(torch, "_fused_adamw_")
    with caplog.at_level(logging.INFO, "lightning_lm"):
        optimizer = FusedAdam(make_params(), **SETTINGS)
    torch.testing.assert_close(take_steps(optimizer, range(4)), reference(range(4)))
    assert len(caplog.messages) == 1 and "torch's plain kernel" in caplog.messages[0]


def test_a_copy_goes_on_alike():
    optimizer = FusedAdam(make_params(), **SETTINGS)
    take_steps(optimizer, range(3))
    torch.testing.assert_close(take_steps(copy.deepcopy(optimizer), range(3, 6)), reference(range(6)))


@pytest.mark.parametrize(
    "state, installation",
    [
        ("unrelated", {"unrelated": True}),
        ("no_extensions", {"available": False}),
        ("broken", {"optimizers": "raise ImportError('undefined symbol\\nand more')"}),
        ("broken", {"optimizers": APEX_DOUBLE.replace("p.data -=", "p.data +=")}),
    ],
)
def test_apex_that_cannot_be_used_is_told_apart(install_apex, state, installation):
    install_apex(**installation)
    status = apex_status(torch.device("cpu"))
    assert status.state == state and "\n" not in str(status)
    with pytest.raises(UserError) as error:
        FusedAdam(make_params(), backend="apex")
    assert str(status) in str(error.value) and BUILD_COMMAND in str(error.value)


def test_without_apex_auto_says_so_and_uses_torch(install_apex, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "apex", None)
    with caplog.at_level(logging.INFO, "lightning_lm"):
        assert fused_adam._choose_backend("auto", torch.device("cuda")) == "torch"
    assert caplog.messages == ["FusedAdam uses torch's fused kernel: Apex is not installed."]


@pytest.mark.parametrize("options", [{"lr": -1}, {"betas": (0.9, 1.0)}, {"betas": 0.9}, {"backend": "apx"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        FusedAdam(make_params(), **options)


def test_it_does_not_import_lightning():
    code = "import sys; from lightning_lm.plugins import FusedAdam; sys.exit('lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
