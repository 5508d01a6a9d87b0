"""The Triton kernels without a GPU: in the interpreter against float64, and compiled for three cards."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning_lm.benchmarks.mlstm_launches import launches_per_step
from mlstm_equations import check_layer, check_reading

from lightning_lm.models.mlstm import cuda_gates, cuda_recurrence, recurrence

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
KERNELS = cuda_gates.Kernels._fields[1:]


@pytest.fixture(params=["plain", pytest.param("Triton", marks=pytest.mark.triton)], scope="module")
def kernels(request):
    return cuda_gates.PLAIN if request.param == "plain" else cuda_gates.triton_kernels()


def exact_step(u, z, factors, gates, keep, c_before):
    """m, c and h, from rows of the two tables."""
    i, f, g, o = (z + gates).chunk(4, 1)
    c = f.sigmoid() * (c_before * keep) + i.sigmoid() * g.tanh()
    return u * (factors * keep), c, o.sigmoid() * c.tanh()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter
@pytest.mark.parametrize("dtype", DTYPES.values())
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(rows=st.integers(1, 4), units=st.sampled_from([1, 7, 256, 300]), wild=st.booleans())
def test_each_kernel_matches_float64_and_its_autograd(kernels, dtype, rows, units, wild):
    torch.manual_seed(0)
    extremes = torch.tensor([torch.inf, -torch.inf, torch.nan, 1e4, -1e4, 90, -90, 0])

    def random(kind, length=rows, blocks=1):
        return torch.randn(length, blocks * units).to(kind)

    wide = torch.float32
    u, z, dm, dh = random(dtype), random(dtype, blocks=4), random(dtype), random(dtype)
    factors, gates = random(wide, 5), random(wide, 5, 4)
    c_before, dh_out, dc, dc_out = (random(wide) for _ in range(4))
    for tensor in (u, z, dh) if wild else ():
        tensor.view(-1)[torch.randint(tensor.numel(), (8,))] = extremes.to(dtype)
    index, keep = torch.randint(5, (rows,)), (torch.rand(rows, 1) < 0.7).float()

    inputs = [t.double().requires_grad_() for t in (u, z, factors[index], gates[index], keep, c_before)]
    wanted = exact_step(*inputs)
    incoming = dm.double(), dc.double() + dc_out, dh.double() + dh_out
    du, dz, d_factors, _, _, dc_before = torch.autograd.grad(wanted, inputs, incoming)

    m, low, our_du, c, h = random(dtype), random(dtype), random(dtype), random(wide), random(wide)
    kernels.mix(u, factors, index, keep, m)
    kernels.cell(z, gates, index, keep, c_before, c, h, low)
    kernels.cell_backward(z, gates, index, keep, c_before, dh, dh_out, dc, dc_out)
    kernels.unmix(dm, u, factors, index, keep, our_du)
    pairs = [*zip((m, c, h), wanted, strict=True), (low, wanted[2]), (u, wanted[0])]
    for got, exact in [*pairs, (z, dz), (dc, dc_before), (our_du, du), (dm, d_factors)]:
        finite = exact.isfinite()
        assert torch.equal(got.isfinite(), finite)  # the loss scaler must see every overflow
        tolerance = 2 * torch.finfo(got.dtype).eps + 2e-6
        noise = (
            2e-2 if wild and (got is z or got is dc) else tolerance
        )  # fp32's error times a gradient of 1e4
        torch.testing.assert_close(got[finite].double(), exact[finite], rtol=tolerance, atol=noise)


@pytest.fixture
def on_the_gpus_path(kernels, monkeypatch):
    monkeypatch.setattr(recurrence, "recur", lambda *given: cuda_recurrence.recur(*given, kernels=kernels))
    torch.manual_seed(0)


@pytest.mark.usefixtures("on_the_gpus_path")
@pytest.mark.parametrize(("half", "tolerance"), [(None, 2e-5), (torch.float16, 1e-2), (torch.bfloat16, 8e-2)])
def test_a_window_matches_the_equations(half, tolerance):
    check_layer(18, 2, 9, 1, True, tolerance, autocast=half)


@pytest.mark.usefixtures("on_the_gpus_path")
def test_texts_of_unlike_lengths_match_the_equations():
    check_reading((3, 1, 18), "c", False, 1e-4, torch.float32)


@pytest.mark.triton
def test_a_step_is_four_launches_and_at_most_twelve_with_the_backward_pass():
    counts = launches_per_step(cuda_gates.triton_kernels(), CPU, torch.float16)
    assert int(counts["forward"]) == 4 and counts["training"] <= 12


@pytest.fixture
def first_use(monkeypatch, caplog):
    monkeypatch.setattr(cuda_gates, "_refused", set())
    monkeypatch.setattr(cuda_gates.log, "handlers", [caplog.handler])
    monkeypatch.setattr(cuda_gates.log, "propagate", False)
    cuda_gates._checked.cache_clear()
    yield
    cuda_gates._checked.cache_clear()


@pytest.mark.triton
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.usefixtures("first_use")
@pytest.mark.parametrize("dtype", DTYPES.values())
def test_the_kernels_pass_their_own_check(dtype):
    assert cuda_gates.kernels_for(CPU, dtype, 300).name == "Triton"


def unbuildable(*tensors):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC.")


def hiding_nan(*tensors):
    cuda_gates.PLAIN.cell(*tensors)
    tensors[-1].nan_to_num_()


@pytest.mark.usefixtures("first_use")
@pytest.mark.parametrize(("cell", "reason"), [(unbuildable, "C compiler"), (hiding_nan, "'cell' differs")])
def test_a_faulty_kernel_gives_way_to_the_plain_path_with_one_line(monkeypatch, caplog, cell, reason):
    monkeypatch.setattr(
        cuda_gates, "triton_kernels", lambda: cuda_gates.PLAIN._replace(name="bad", cell=cell)
    )
    assert {cuda_gates.kernels_for(CPU, torch.float32, units).name for units in (8, 8, 9)} == {"plain"}
    (line,) = caplog.text.splitlines()
    assert reason in line


@pytest.mark.triton
def test_the_kernels_compile_for_three_generations_of_card():
    """In a process of its own, since the interpreter replaces the kernels as they are defined."""
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    lines = subprocess.check_output([sys.executable, __file__], env=environment, text=True).splitlines()
    assert len(lines) == len(KERNELS) * 8 and all(int(line.split()[-1]) > 1000 for line in lines)


def compile_all():
    import triton
    from triton.backends.compiler import GPUTarget

    from lightning_lm.models.mlstm import triton_gates

    types = {dtype: f"*{name}" for name, dtype in {**DTYPES, "i64": torch.long}.items()}
    for card in (75, 80, 90):
        for name, dtype in DTYPES.items():
            for kernel in KERNELS if (card, name) != (75, "bf16") else ():
                function = getattr(triton_gates, f"{kernel}_kernel")
                pointers = [types[t.dtype] for t in cuda_gates.trial_arguments(kernel, CPU, dtype, 2)]
                signature = dict(zip(function.arg_names, [*pointers, "i32", "constexpr"], strict=True))
                aligned = {  # as a launch finds them, so that the loads are vectorized
                    (number,): [["tt.divisibility", 16]]
                    for number, argument in enumerate(signature)
                    if argument not in ("index", "keep", "BLOCK")
                }
                source = triton.compiler.ASTSource(
                    function, signature, {"BLOCK": triton_gates.BLOCK}, aligned
                )
                built = triton.compile(
                    source, target=GPUTarget("cuda", card, 32), options={"enable_fp_fusion": True}
                )
                print(f"sm_{card}", name, kernel, len(built.asm["cubin"]))


if __name__ == "__main__":
    compile_all()
