"""The arithmetic of `gates.py` for fp32 on a CPU: one pass over memory, vectorized by numba."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from torch import Tensor

from lightning_lm.io.kernel_cache import cached_njit

f32 = np.float32
# Fused multiply-adds only: infinities and NaNs must get through, for the loss scaler to see them.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}


@intrinsic
def _power_of_two(context: Any, shifted: Any) -> Any:
    """2^n, given the float n + 1.5 * 2^23 + 127, whose lowest bits are the exponent field of the answer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(types.int32))
        exponent = builder.shl(bits, context.get_constant(types.int32, 23))
        return builder.bitcast(exponent, context.get_value_type(types.float32))

    return types.float32(types.float32), generate


@njit(inline="always", **_OPTIONS)
def _exp(x: Any) -> Any:
    """exp(x) = 2^n exp(r) with |r| <= ln(2)/2. libm's would be a call, and stop the loop from vectorizing."""
    x = f32(-60) if x < f32(-60) else x
    x = f32(60) if x > f32(60) else x
    shifted = x * f32(1.4426950408889634) + f32(12583039)  # the addition rounds to a whole number
    n = shifted - f32(12583039)
    r = x - n * f32(0.693359375) + n * f32(2.1219444005469057e-4)  # ln 2 in two parts
    series = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return series * _power_of_two(shifted)  # type: ignore[call-arg]


@njit(inline="always", **_OPTIONS)
def _sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + _exp(-x))


@njit(inline="always", **_OPTIONS)
def _tanh(x: Any) -> Any:
    e = _exp(f32(-2) * x)
    return (f32(1) - e) / (f32(1) + e)


@cached_njit(**_OPTIONS)
def _advance(gates: Any, c_before: Any, c: Any, h: Any) -> None:
    units = c.shape[1]
    for row in range(len(c)):
        i, f, g, o = gates[row], gates[row][units:], gates[row][2 * units :], gates[row][3 * units :]
        before, c_row, h_row = c_before[row], c[row], h[row]
        for j in range(units):
            c_row[j] = f[j] * before[j] + i[j] * g[j]
        for j in range(units):
            h_row[j] = o[j] * _tanh(c_row[j])


@cached_njit(**_OPTIONS)
def _forward(z: Any, table: Any, index: Any, c_before: Any, gates: Any, c: Any, h: Any) -> None:
    units = c.shape[1]
    for row in range(len(c)):
        for block in range(4):
            part = slice(block * units, (block + 1) * units)
            own, looked_up, out = z[row][part], table[index[row]][part], gates[row][part]
            if block == 2:
                for j in range(units):
                    out[j] = _tanh(own[j] + looked_up[j])
            else:
                for j in range(units):
                    out[j] = _sigmoid(own[j] + looked_up[j])
    _advance(gates, c_before, c, h)


@cached_njit(**_OPTIONS)
def _backward(gates: Any, c_before: Any, c: Any, dh: Any, dc: Any) -> None:
    units, one = c.shape[1], f32(1)
    for row in range(len(c)):
        i, f, g, o = gates[row], gates[row][units:], gates[row][2 * units :], gates[row][3 * units :]
        before, c_row, dh_row, dc_row = c_before[row], c[row], dh[row], dc[row]
        for j in range(units):
            squashed, o_j, dh_j = _tanh(c_row[j]), o[j], dh_row[j]
            dc_row[j] += dh_j * o_j * (one - squashed * squashed)
            o[j] = dh_j * squashed * o_j * (one - o_j)
        for j in range(units):
            total, i_j, g_j = dc_row[j], i[j], g[j]
            i[j] = total * g_j * i_j * (one - i_j)
            g[j] = total * i_j * (one - g_j * g_j)
        for j in range(units):
            total, f_j = dc_row[j], f[j]
            f[j] = total * before[j] * f_j * (one - f_j)
            dc_row[j] = total * f_j


@cached_njit(**_OPTIONS)
def _mix(u: Any, table: Any, index: Any, m: Any) -> None:
    for row in range(len(u)):
        u_row, factor, m_row = u[row], table[index[row]], m[row]
        for j in range(len(u_row)):
            m_row[j] = u_row[j] * factor[j]


@cached_njit(**_OPTIONS)
def _unmix(dm: Any, u: Any, table: Any, index: Any, du: Any, d_table: Any) -> None:
    for row in range(len(u)):
        dm_row, u_row, du_row, factor, d_factor = (
            dm[row],
            u[row],
            du[row],
            table[index[row]],
            d_table[index[row]],
        )
        for j in range(len(u_row)):
            d_factor[j] += dm_row[j] * u_row[j]
        for j in range(len(u_row)):
            du_row[j] = dm_row[j] * factor[j]
        for j in range(len(u_row)):
            u_row[j] *= factor[j]


def _on_tensors(kernel: Any) -> Callable[..., None]:
    return lambda *tensors: kernel(*map(Tensor.numpy, tensors))


mix, forward, advance, backward, unmix = map(_on_tensors, (_mix, _forward, _advance, _backward, _unmix))
