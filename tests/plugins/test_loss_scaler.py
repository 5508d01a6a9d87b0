import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_lm.errors import UserError
from lightning_lm.plugins import LossScaler

FP16_MAX = 65504


def scales(scaler, events):
    """The scale after each event: "." is a clean step and "x" an overflow."""
    return [scaler.update(event == "x", peak=0.01) or scaler.scale for event in events]


def test_growth_hysteresis_floor_and_ceiling():
    scaler = LossScaler(16, min_scale=4, max_scale=32, growth_interval=2, hysteresis=2)
    assert scales(scaler, "....") == [16, 32, 32, 32]
    assert scales(scaler, "x.xxxx") == [32, 32, 16, 8, 4, 4]
    assert scales(scaler, "...x") == [4, 8, 8, 8]
    assert scaler.skipped_steps == 6


def test_a_rise_that_fails_is_taken_back_at_once():
    assert scales(LossScaler(16, growth_interval=2, hysteresis=5), "..x") == [16, 32, 16]


def test_a_static_scale_stays():
    assert set(scales(LossScaler(0.3, dynamic=False, growth_interval=1), "..xxxxx..")) == {0.3}


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-7, 3), st.lists(st.floats(-0.7, 0.7), min_size=100, max_size=100))
def test_gradients_of_any_size_cost_one_skip_at_most(magnitude, noise):
    scaler = LossScaler()
    for exponent in noise:
        peak = 10 ** (magnitude + exponent)
        scaler.update(peak * scaler.scale > FP16_MAX, peak)
    assert scaler.skipped_steps <= 1
    assert peak * scaler.scale > 0.03  # far above fp16's smallest number, 6e-8


def test_the_scale_comes_straight_back_after_a_run_of_bad_batches():
    history = scales(LossScaler(), "." * 200 + "x" * 18 + ".")
    assert history[199] == history[-1] == 2**15 and history[-2] == 1


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(".x", max_size=30), st.text(".x", max_size=30))
def test_a_restored_scaler_goes_on_alike(past, future):
    original, restored = LossScaler(growth_interval=3), LossScaler(growth_interval=3)
    scales(original, past)
    restored.load_state_dict(original.state_dict())
    assert scales(restored, future) == scales(original, future)


def test_saved_state_yields_to_the_new_settings():
    static, dynamic = LossScaler(8, dynamic=False), LossScaler(1024)
    scales(static, "x")
    dynamic.load_state_dict(static.state_dict())
    static.load_state_dict(dynamic.state_dict())
    assert (static.scale, dynamic.scale, dynamic.skipped_steps) == (8, 1024, 1)


@pytest.mark.parametrize(
    "options", [{"scale": 0}, {"scale": 2**30}, {"dynamic": False}, {"hysteresis": 0}, {"max_scale": 0.5}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(UserError, match=next(iter(options))):
        LossScaler(**options)
